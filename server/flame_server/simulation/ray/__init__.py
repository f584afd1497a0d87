"""A simulation on Flower's Simulation Engine."""
