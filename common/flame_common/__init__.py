"""What the coordinator and the sites share: settings, tables, requests and models."""

import os

__version__ = "0.2.0"

# Flower and Ray call out unless told not to, and they read these when first imported.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    RAY_USAGE_STATS_ENABLED="0",
)
# gRPC's own log would repeat, in its own words, each failure that FLAME explains.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
