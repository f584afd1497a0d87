format_version: 1
role: server
host: 127.0.0.1
port: 8443
