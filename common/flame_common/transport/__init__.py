"""Requests and replies as Flower messages."""
