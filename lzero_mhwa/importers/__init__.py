"""Turning the files that users bring into datasets."""
