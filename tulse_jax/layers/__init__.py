"""Ordinary Flax modules, which know nothing of trajectories, files or training loops."""

from tulse_jax.layers.convolution import DummyCnn
from tulse_jax.layers.sequence_classifier import Tulse

__all__ = ["DummyCnn", "Tulse"]
