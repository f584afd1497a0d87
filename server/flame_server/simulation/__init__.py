"""Simulations: the deployment on loopback, with the hospitals in processes of their own."""

COMPONENTS = {"serverapp": "flame_server.app:app", "clientapp": "flame_client.app:app"}
