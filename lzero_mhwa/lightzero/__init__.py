"""The LightZero and DI-engine plugin: the only package that imports them."""
