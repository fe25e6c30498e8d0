"""Commands. Each turns its flags into settings, and makes one call of the library."""
