"""Imagining with the model, and searching in what it imagines."""
