"""Fitting a diffraction instrument together with the object, and judging the outcome."""
