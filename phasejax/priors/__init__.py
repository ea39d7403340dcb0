"""Priors: what is known about the unknowns before they are measured."""
