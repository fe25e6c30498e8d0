"""The jobs that users call. They check settings, open and lock work folders, and store results."""
