"""What `phasejax demo` shows."""
