"""Linkers with no network."""
