"""What the coordinator and the sites share: settings, tables, requests and models."""
