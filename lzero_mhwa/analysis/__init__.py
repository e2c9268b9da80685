"""Scores, drift and the report."""
