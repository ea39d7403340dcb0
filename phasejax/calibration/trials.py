"""Choosing a scan's axes and its first probe: every pairing is tried on a few neighbouring patterns."""

from typing import Any

import numpy as np
from jax import Array

from phasejax.backend.batching import map_items
from phasejax.calibration.lanes import first_guess
from phasejax.core.problem import Problem
from phasejax.methods.pie import PIE

# The matrices that take positions as given to what they may have meant. The last four negate the first four.
_TURNS = np.array([[[1, 0], [0, 1]], [[-1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1], [1, 0]]])
AXES = np.concatenate([_TURNS, -_TURNS])
FEW = 24  # patterns
_ROUND = PIE(2, positions=False, exposure=False, background=False)
_BEHIND = 1.25  # times the best misfit, beyond which a pairing is dropped at once
_FAVOUR = 0.97  # on the misfit of the axes as given, which a near tie must not overturn


def choose(
    problem: Problem, obj: np.ndarray, corners: np.ndarray, probes: np.ndarray, exposure: np.ndarray
) -> tuple[int, np.ndarray]:
    """The best of the layouts `corners` (A, n, 2), and of the `probes` (P, h, w). Each round drops two in three."""
    layouts, kinds = (index.ravel() for index in np.indices((len(corners), len(probes))))
    objects, refined = np.broadcast_to(obj, (len(layouts), *obj.shape)), probes[kinds]
    while len(layouts) > 1:
        items = objects, refined, corners[layouts, None].astype(problem.model.nominal.dtype)
        objects, refined, misfits = map(np.asarray, map_items(_round, (problem, exposure), items, obj.size, 1000))
        best = np.argsort(np.nan_to_num(misfits, nan=np.inf) * np.where(layouts == 0, _FAVOUR, 1))[
            : -(-len(layouts) // 3)
        ]
        best = best[~(misfits[best] > _BEHIND * misfits[best[0]])]
        layouts, kinds, objects, refined = (values[best] for values in (layouts, kinds, objects, refined))
    return int(layouts[0]), refined[0]


def _round(shared: tuple[Problem, Array], item: tuple[Array, Array, Array]) -> tuple[Array, Array, Any]:
    problem = shared[0].replace(model=shared[0].model.replace(nominal=item[2]))
    run: Any = _ROUND.run(problem, first_guess(problem.model, *item[:2], shared[1]), record=True)
    return run.object.object, run.object.probe, run.history[-1]
