"""Linkers that classify a sequence of points with a Flax network."""
