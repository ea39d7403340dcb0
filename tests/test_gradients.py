import jax
import jax.numpy as jnp
import numpy as np
import pytest
import references as ref

import phasejax as pj

POINT, WEIGHTS = ref.smooth_noise((8, 8), 1), ref.random_field((20, 20), 3).real
OBJECT, START = np.exp(1j * ref.smooth_noise((8, 8), 1, 1)), ref.random_field((8, 8), 2)
IMAGE = ref.smooth_noise((20, 20), 1, 4)


def through_retrieval(method, **options):
    def run(p):
        masks = jnp.exp(4j * jnp.stack([0 * p, p]))
        shots = pj.gaussian_noise(pj.diffract(OBJECT * (1 + p), (20, 20), masks) + 0.1, 0.01)
        return pj.retrieve(shots, np.ones((8, 8)), masks, method=method, initial=START, **options).object.real

    return run


def through_holograms(p):
    planes = pj.Planes(jnp.array([5.0, 9.0]) + p[0, 0], 0.5 + 0.1 * p[1, 1], 1.0)
    shots = pj.diffract(OBJECT, (12, 12), planes)
    return pj.retrieve(shots, np.ones((8, 8)), planes, method=pj.ER(2), initial=START).object.real


def through_deblurring(method, **options):
    return lambda p: pj.deblur(pj.blur(IMAGE, p + 0.1) + 0.01 * WEIGHTS, p + 0.1, method=method, **options).object


CASES = {
    "psf": lambda p: pj.psf(pj.disc((8, 8), 2.2 + p[0, 0], edge=1) * pj.vortex((8, 8), 1 + p[1, 1]) * jnp.exp(1j * p)),
    "propagation": lambda p: (
        pj.propagate(p * pj.lens((8, 8), 40 + p[2, 2], 0.5, 1.0), 5 + p[0, 0], 0.5 + p[1, 1], 1.0).real
    ),
    "far field": lambda p: pj.far_field(p, (9, 9), 0.05 + 0.01 * p[0, 0]).real,
    "projections": through_retrieval([pj.HIO(2), pj.RAAR(2), pj.DifferenceMap(1), pj.GS(1), pj.Poisson(1)]),
    "constraints": through_retrieval(pj.FastER(3), constraint=pj.Constraint(unit_modulus=True, phase=(0, 1))),
    "holograms": through_holograms,
    "wiener": through_deblurring(pj.Wiener(), noise=0.05),
    "lucy and tv": through_deblurring([pj.RichardsonLucy(3), pj.TV(iterations=3)], noise=0.01),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_gradients_match_float64_differences(name, x64):
    def loss(p):
        values = CASES[name](p)
        assert values.dtype == np.float64
        return jnp.sum(values * WEIGHTS[: values.shape[0], : values.shape[1]])

    both, direction = jax.jit(jax.value_and_grad(loss)), ref.random_field((8, 8), 5).real
    # Conjugate gradients amplify rounding, which a fine step would see.
    step, tolerance = (3e-3, 1e-3) if name == "wiener" else (1e-6, 1e-4)
    expected = float(ref.slope(lambda p: both(p)[0], POINT, direction, step))
    assert np.vdot(both(POINT)[1], direction) == pytest.approx(expected, rel=tolerance)


def test_gradients_are_finite_at_zeros_of_the_field_under_vmap():
    def loss(phase):
        masks = jnp.stack([jnp.ones((8, 8)), pj.vortex((8, 8)) * jnp.exp(1j * phase)])
        shots = pj.poisson_noise(pj.diffract(jnp.ones((8, 8)), (16, 16), masks), 1e3)
        result = pj.retrieve(shots, np.ones((8, 8)), masks, method=[pj.RAAR(2), pj.GS(1)])
        return result.residual + pj.compress(shots).sum()

    gradients = jax.jit(jax.vmap(jax.grad(loss)))(jnp.zeros((2, 8, 8)))
    assert np.isfinite(gradients).all() and np.abs(gradients).max() > 0


def test_a_long_solve_differentiates_in_bounded_memory():
    def loss(masks):
        shots = pj.diffract(jnp.ones((100, 100)), (256, 256), masks)
        return pj.retrieve(shots, np.ones((100, 100)), masks, method=pj.RAAR(200)).residual

    compiled = jax.jit(jax.grad(loss)).lower(jnp.ones((2, 100, 100), jnp.complex64)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 0.5e9


@pytest.mark.slow
def test_a_designed_mask_improves_on_its_start_and_on_the_vortex():
    objects = np.exp(2j * np.stack([ref.smooth_noise((16, 16), 1.5, seed) for seed in range(60)]))
    start, design = (
        pj.design_mask(objects[:40], (40, 40), 1e7, 6, zernikes=12, steps=steps, key=1, progress=False)
        for steps in (1, 400)
    )

    def error(masks):
        found = pj.retrieve(
            pj.diffract(objects[40:], (40, 40), masks), np.ones((16, 16)), masks, method=pj.short_solver(6)
        )
        return np.median(pj.object_error(found.object, objects[40:]))

    assert error(design.masks) < 0.9 * error(start.masks)
    assert error(design.masks) < 0.8 * error(ref.open_and_vortex(16))
    assert pj.coherent_system(np.ones((16, 16)), (40, 40), design.masks[1]).generated == 1
