"""What every solver returns."""

from typing import NamedTuple

from jax import Array


class Result(NamedTuple):
    """A reconstruction. Every field has the batch's leading axes; a field that does not apply is None.

    Attributes:
        object: The complex field or the sharp image, on the scale of the input.
        residual: Relative misfit to the measured shots (amplitudes for diffraction), never to a generated one.
        consistent: The noise explains the misfit, and the starts, where several ran, agree.
            It cannot tell an object from its twin.
        noise: The part of `residual` that noise in the data accounts for, on the same relative scale.
        history: The residual after each iteration, if asked for; NaN after an early stop.
        support: The support that was found, where none was given.
        agreement: Normalised overlap, 0 to 1, of the best start with its runners-up.
        prtf: Phase retrieval transfer function of the averaged starts, per ring of one frequency sample.
        frc: Fourier ring correlation between two halves of the averaged starts, on the same rings.
    """

    object: Array
    residual: Array
    consistent: Array
    noise: Array
    history: Array | None = None
    support: Array | None = None
    agreement: Array | None = None
    prtf: Array | None = None
    frc: Array | None = None
