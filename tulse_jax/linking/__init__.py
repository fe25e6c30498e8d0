"""Linking anonymous trajectories to their users."""
