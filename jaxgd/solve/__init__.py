"""Descents on a problem, any number at a time."""
