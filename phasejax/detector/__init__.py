"""Data: what a detector measured, its response and its noise."""
