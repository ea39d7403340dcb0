"""Cores, devices and fast transforms: the only place that knows the hardware."""
