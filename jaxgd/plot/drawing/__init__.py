"""Matplotlib code on plain arrays. Importing any module here loads matplotlib."""
