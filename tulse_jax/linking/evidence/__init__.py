"""The evidence linker: statistics from a gallery, weighed by one small network that all users share."""
