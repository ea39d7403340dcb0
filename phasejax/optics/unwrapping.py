"""Phase unwrapping, on the host."""

import numpy as np
import scipy  # its submodules load on first use
from jax.typing import ArrayLike

from phasejax.inputs import as_frames

_DARK = 0.05  # of the largest modulus: below it the phase is mostly noise


def unwrap_phase(field: ArrayLike, ndim: int = 2) -> np.ndarray:
    """The phase of complex fields with no jumps of 2 pi between neighbours, and NaN where there is no light.

    It follows the brightest and smoothest paths, so dark or noisy pixels do not spoil the rest.
    The brightest pixel keeps its angle. Axes before the last `ndim` are a batch.

    Examples:
        >>> unwrap_phase(np.exp(2j * np.arange(5.0))[None] * [9, 1, 1, 1, 1]).round(3)
        array([[0., 2., 4., 6., 8.]], dtype=float32)
    """
    fields = np.asarray(as_frames(field, "field", ndim=ndim))
    return np.reshape([_unwrap(item) for item in fields.reshape(-1, *fields.shape[-ndim:])], fields.shape)


def _unwrap(field: np.ndarray) -> np.ndarray:
    index, values = np.arange(field.size).reshape(field.shape), field.ravel() / (np.abs(field).max() or 1)
    first, second = (np.concatenate([np.delete(index, end, a).ravel() for a in range(field.ndim)]) for end in (-1, 0))
    steps = values[second] * values[first].conj()
    doubt = (np.abs(np.angle(steps)) + 0.1) / (np.abs(steps) + 1e-12)
    tree = scipy.sparse.csgraph.minimum_spanning_tree(
        scipy.sparse.coo_matrix((doubt, (first, second)), (field.size,) * 2)
    )
    root = np.abs(values).argmax()
    parent = scipy.sparse.csgraph.breadth_first_order(tree, root, directed=False)[1]
    parent[root] = root
    angle = np.angle(values)
    turns = np.rint((angle[parent] - angle) / (2 * np.pi))
    while (parent != root).any():  # each pass doubles the part of the path to the root that is summed
        turns, parent = turns + turns[parent], parent[parent]
    return np.where(np.abs(values) > _DARK, angle + 2 * np.pi * turns, np.nan).reshape(field.shape)
