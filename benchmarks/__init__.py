"""Timings and measurements. Not installed with the package."""
