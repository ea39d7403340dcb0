"""Optical systems in real units: a field, the elements that act on it, and chains of them."""
