"""Measure the privacy of location data."""
