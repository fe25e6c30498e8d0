"""Protecting: a `chain` of steps makes `records` or `counts`, and `release` turns those into the table to publish."""
