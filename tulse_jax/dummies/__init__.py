"""Dummy trajectories: making them, and telling them from real ones (Pan, Liu and Zhang 2019)."""
