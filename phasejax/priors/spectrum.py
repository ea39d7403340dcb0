"""The prior of the linear filters."""

from jax import Array

from phasejax.core.problem import Prior


class PowerSpectrum(Prior):
    """A Gaussian scene with this `power` at each sample of its half spectrum, for a unitary transform."""

    power: Array
