format_version: 1
role: site
host: 127.0.0.1
port: 8443
