"""The jobs that users call, each a preset over the core."""
