"""Simulations: the deployment on loopback, with the hospitals in processes of their own."""
