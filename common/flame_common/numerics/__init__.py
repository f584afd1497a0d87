"""Probabilities, metrics and Newton's method, in NumPy alone."""
