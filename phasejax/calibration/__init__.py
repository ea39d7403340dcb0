"""Fitting an instrument together with the object, and judging the outcome."""
