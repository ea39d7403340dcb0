"""Every feature timed beside its peers: `python -m benchmarks.speed`."""
