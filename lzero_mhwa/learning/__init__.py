"""The losses and the update step."""
