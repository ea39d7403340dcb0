"""Random optics and specimens for training. Each is a pure function of a key."""
