"""Methods: each is a step that the core's loop repeats."""
