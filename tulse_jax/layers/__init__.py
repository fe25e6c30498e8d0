"""Pure Flax modules that know nothing of trajectories."""
