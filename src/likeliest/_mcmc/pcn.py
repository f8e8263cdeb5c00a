"""pCN as a NumPyro kernel."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions.transforms import biject_to
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from likeliest._data.checks import check_number
from likeliest._jax.seeds import as_key
from likeliest._mcmc.chains import PCN_ACCEPTANCE, QUARTER_TURN, Chains, excess_over
from likeliest._mcmc.gaussian import Gaussian, standard
from likeliest._mcmc.modes import dispersed_starts, find_modes
from likeliest._mcmc.posterior import read_posterior
from likeliest._mcmc.target import Posterior, log_densities
from likeliest._mcmc.transitions import State, pcn_step

_START_ATTEMPTS = 100


class PCNAdaptState(NamedTuple):
    """What warm-up tunes."""

    step_size: Array
    """The angle of a step, whose squared sine is 2 delta."""


class PCNState(NamedTuple):
    """The state of one chain. Any field can be named in ``extra_fields``."""

    i: Array
    z: Array
    """All the parameters as one vector, with Gaussian priors whitened and the rest unconstrained."""
    potential_energy: Array
    accept_prob: Array
    mean_accept_prob: Array
    diverging: Array
    nan_proposals: Array
    """How many proposals so far were rejected because the density was NaN."""
    adapt_state: PCNAdaptState
    rng_key: Array


class PCN(MCMCKernel):
    """The preconditioned Crank-Nicolson kernel, for ``numpyro.infer.MCMC``. It needs no gradient.

    Parameters
    ----------
    model
        Any NumPyro model with continuous parameters.
    delta
        If given, with 0 < delta <= 1/2, the kernel is the textbook one and adapts nothing: with Gaussian priors
        whitened it proposes ``sqrt(1 - 2 delta) u + sqrt(2 delta) xi`` and accepts by the likelihood ratio. Other
        priors are taken to the real line, and their ratio to N(0, I) joins the likelihood. If not given, the
        kernel moves about a Gaussian fitted to the posterior, and tunes its step during warm-up.

    Notes
    -----
    ``init_params`` in ``MCMC.run`` maps each latent site to its unconstrained value, as for NumPyro's kernels.

    Examples
    --------
    >>> import jax, numpyro, numpyro.distributions as dist
    >>> import likeliest as lk
    >>> def model(y):
    ...     numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(2, 1)), 1), obs=y)
    >>> mcmc = numpyro.infer.MCMC(lk.PCN(model), num_warmup=200, num_samples=4000, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), 4.0)
    >>> round(float(mcmc.get_samples()["mean"].mean()), 1)
    3.0
    """

    def __init__(self, model: Callable[..., Any], delta: float | None = None) -> None:
        if delta is not None and not 0 < check_number("delta", delta) <= 0.5:
            raise ValueError(f"delta must satisfy 0 < delta <= 1/2, not {delta!r}. Leave it out to have it tuned.")
        self._model, self._delta = model, delta
        self._sample_fn: Any = None  # MCMC calls init again before resuming if this is None
        self._fit: tuple[Posterior, Gaussian, float, np.ndarray] | None = None

    @property
    def model(self) -> Callable[..., Any]:
        return self._model

    @property
    def sample_field(self) -> str:
        return "z"

    @property
    def default_fields(self) -> tuple[str, ...]:
        return "z", "diverging"

    def get_diagnostics_str(self, state: PCNState) -> str:
        return f"delta {np.sin(state.adapt_state.step_size) ** 2 / 2:.2e}. acc. prob={state.mean_accept_prob:.2f}"

    def _posterior(self, model_args: tuple, model_kwargs: dict[str, Any] | None) -> Posterior:
        return read_posterior(self._model, model_args, model_kwargs or {})

    def _fitted(self, posterior: Posterior, num_warmup: int) -> tuple[Gaussian, float, np.ndarray]:
        """The gaussian, the first angle, and a point of finite density; the same for all chains on the same data."""
        size, rng = posterior.target.dimension, np.random.default_rng(0)
        angle = QUARTER_TURN / 4 if self._delta is None else float(np.arcsin(np.sqrt(2 * self._delta)))
        if posterior.is_abstract:
            return standard(size, 0), angle, np.zeros(size)
        if self._delta is not None or not num_warmup:
            return (
                standard(size, 0),
                angle,
                dispersed_starts(functools.partial(log_densities, posterior.target), 1, size, rng)[0],
            )
        modes = find_modes(posterior, rng)
        if len(modes.gaussians) > 1:  # a Gaussian about one mode would hide the others from R-hat
            return standard(size, 0), angle, modes.peak
        chains = Chains(posterior, modes.gaussians[0], modes.peak, 4, rng, most_steps=0)
        chains.warm_up(min(num_warmup, 300))
        return chains.gaussian, chains.angle, chains.points[0]

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any = None,
        model_args: tuple = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> PCNState:
        with jax.core.eval_context():  # the data are concrete even when chains are mapped over
            posterior = self._posterior(model_args, model_kwargs)
            if self._fit is None or posterior.is_abstract or not _same(self._fit[0], posterior):
                self._fit = posterior, *self._fitted(posterior, num_warmup)
        _, gaussian, angle, safe_point = self._fit
        self._num_warmup = num_warmup if self._delta is None else 0
        self._sample_fn = self.sample
        is_single = is_prng_key(rng_key)
        given = None if init_params is None else self._locate(posterior, init_params, is_single)
        return (_start if is_single else _start_each)(posterior.target, gaussian, rng_key, angle, safe_point, given)

    def _locate(self, posterior: Posterior, init_params: dict[str, Array], is_single: bool) -> Array:
        missing = [name for name in posterior.shapes if name not in init_params]
        if missing:
            raise ValueError(
                f"init_params has no value for {', '.join(map(repr, missing))}. Give one for every latent site."
            )

        def locate(values: dict[str, Array]) -> Array:
            return posterior.locate(
                lambda site: biject_to(site["fn"].support)(jnp.asarray(values[site["name"]], float))
            )

        return locate(init_params) if is_single else jax.vmap(locate)(init_params)

    def sample(self, state: PCNState, model_args: tuple, model_kwargs: dict[str, Any]) -> PCNState:
        assert self._fit is not None
        target, gaussian = self._posterior(model_args, model_kwargs).target, self._fit[1]
        step = functools.partial(_step, excess_over(gaussian, target.log_density), gaussian, self._num_warmup)
        return step(state) if state.z.ndim == 1 else target.map(step, state)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict[str, Any]) -> Callable[[Array], dict[str, Array]]:
        return lambda point: self._posterior(model_args, model_kwargs).target.evaluate(point).values

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sample_fn": None, "_fit": None}


def _same(first: Posterior, second: Posterior) -> bool:
    (leaves, structure), (others, other_structure) = jax.tree.flatten(first.target), jax.tree.flatten(second.target)
    return operator.eq(structure, other_structure) and all(
        np.array_equal(a, b, equal_nan=True) for a, b in zip(leaves, others)
    )


@jax.jit
def _start(
    target: Any, gaussian: Gaussian, rng_key: Array, angle: float, safe_point: Any, given: Array | None
) -> PCNState:
    """A draw from the gaussian, pulled towards the safe point until its density is finite."""
    rng_key, start_key = jax.random.split(rng_key)
    point = gaussian.colour(jax.random.normal(_own_key(start_key), safe_point.shape)) if given is None else given

    def retreat(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, point, _ = carry
        point = jnp.where(attempt == 0, point, (point + safe_point) / 2)
        return attempt + 1, point, target.log_density(point)

    _, point, value = jax.lax.while_loop(
        lambda c: ~jnp.isfinite(c[2]) & (c[0] < _START_ATTEMPTS),
        retreat,
        (jnp.zeros((), int), point, jnp.full((), jnp.nan)),
    )
    zero, count = jnp.zeros(()), jnp.zeros((), int)
    return PCNState(count, point, -value, zero, zero, jnp.zeros((), bool), count, PCNAdaptState(zero + angle), rng_key)


def _start_each(
    target: Any, gaussian: Gaussian, rng_keys: Array, angle: float, safe_point: Any, given: Array | None
) -> PCNState:
    return target.map(lambda key, point: _start(target, gaussian, key, angle, safe_point, point), rng_keys, given)


def _own_key(rng_key: Array) -> Array:
    return as_key(jax.random.key_data(rng_key)[:2])


def _step(excess: Any, gaussian: Gaussian, num_warmup: int, state: PCNState) -> PCNState:
    # The key's bits are advanced by the library's generator, which is much cheaper here than JAX's default.
    next_key, step_key = jax.random.split(_own_key(state.rng_key))
    white, angle = gaussian.whiten(state.z), state.adapt_state.step_size
    moved, info = pcn_step(step_key, State(white, jnp.square(white).sum() / 2 - state.potential_energy), excess, angle)
    has_moved = (moved.position != white).any()
    if num_warmup:
        gain = jnp.where(state.i < num_warmup, 2 / (state.i + 10.0) ** 0.6, 0)
        angle = jnp.minimum(angle * jnp.exp(gain * (info.accept_prob - PCN_ACCEPTANCE)), QUARTER_TURN)
    since = jnp.where(state.i < num_warmup, state.i, state.i - num_warmup) + 1
    bits = jnp.resize(jax.random.key_data(next_key), jax.random.key_data(state.rng_key).shape)
    return PCNState(
        state.i + 1,
        jnp.where(has_moved, gaussian.colour(moved.position), state.z),
        jnp.where(has_moved, jnp.square(moved.position).sum() / 2 - moved.excess, state.potential_energy),
        info.accept_prob,
        state.mean_accept_prob + (info.accept_prob - state.mean_accept_prob) / since,
        state.diverging,
        state.nan_proposals + jnp.isnan(info.log_ratio),
        PCNAdaptState(angle),
        bits
        if state.rng_key.dtype == np.uint32
        else jax.random.wrap_key_data(bits, impl=jax.random.key_impl(state.rng_key)),
    )
