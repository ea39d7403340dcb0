"""Deblurring: from blurred images to the sharp object."""
