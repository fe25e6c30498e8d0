"""Linking trajectories to users: the interface and its measures, then `neural`, `classical` and `evidence`."""
