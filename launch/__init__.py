"""Commands. The only package that reads flags."""
