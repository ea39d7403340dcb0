"""Models: from unknowns to the fields or intensities on a detector."""
