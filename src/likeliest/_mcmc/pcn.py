"""pCN as a NumPyro kernel."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from likeliest._data.checks import check_number
from likeliest._jax.private import eagerly
from likeliest._jax.seeds import as_key
from likeliest._mcmc.chains import PCN_ACCEPTANCE, QUARTER_TURN, Chains, excess_over
from likeliest._mcmc.gaussian import Gaussian, standard
from likeliest._mcmc.modes import dispersed_starts, find_modes
from likeliest._mcmc.posterior import read_posterior
from likeliest._mcmc.target import Posterior
from likeliest._mcmc.transitions import State, pcn_step
from likeliest._mcmc.validity import require_valid

_STARTS = 64


class PCNAdaptState(NamedTuple):
    """What warm-up tunes."""

    step_size: Any
    """The angle of a step, whose squared sine is 2 delta."""
    gaussian: Gaussian
    """It is in the state, and not in the kernel, because ``MCMC`` reuses compiled steps on other data."""


class PCNState(NamedTuple):
    """The state of one chain. Any field can be named in ``extra_fields``."""

    i: Array
    z: dict[str, Array]
    """The unconstrained value of each latent site, as for NumPyro's kernels."""
    point: Array
    """All the parameters as one vector, with Gaussian priors whitened."""
    potential_energy: Array
    num_steps: Array
    accept_prob: Array
    mean_accept_prob: Array
    diverging: Array
    nan_proposals: Array
    """How many proposals so far were rejected because the density was NaN."""
    adapt_state: PCNAdaptState
    rng_key: Array


class _Start(NamedTuple):
    """What all chains on the same data share: the tuning, and points to start from."""

    tuning: PCNAdaptState
    points: Any
    log_densities: Any
    """None if the caller is tracing the data."""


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
        self._fit: tuple[Posterior, int, _Start] | None = None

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

    def _start(self, posterior: Posterior) -> _Start:
        target, rng = posterior.target, np.random.default_rng(0)
        angle = QUARTER_TURN / 4 if self._delta is None else np.arcsin(np.sqrt(2 * self._delta))
        tuning = PCNAdaptState(np.float64(angle), standard(target.dimension, 0))
        if posterior.is_abstract:
            return _Start(tuning, rng.standard_normal((_STARTS, target.dimension)), None)
        require_valid(posterior)
        modes = find_modes(posterior, rng) if self._num_warmup else None
        if modes and len(modes.gaussians) == 1:  # a Gaussian about one mode would hide the others from R-hat
            chains = Chains(posterior, modes.gaussians[0], modes.peak, 4, rng, most_steps=0)
            chains.warm_up(min(self._num_warmup, 300))
            tuning = PCNAdaptState(np.float64(chains.angle), chains.gaussian)
            points = chains.disperse(chains.gaussian, chains.points[0], _STARTS)
        else:
            points = dispersed_starts(posterior, _STARTS, rng)
        return _Start(tuning, points, posterior.densities(points))

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any = None,
        model_args: tuple = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> PCNState:
        self._num_warmup = num_warmup if self._delta is None else 0
        self._sample_fn = self.sample
        with eagerly():  # the data are concrete even when chains are mapped over
            posterior = self._posterior(model_args, model_kwargs)
            if not (self._fit and self._fit[1] == num_warmup and _same(self._fit[0], posterior)):
                self._fit = posterior, num_warmup, self._start(posterior)
        missing = [repr(name) for name in posterior.shapes if init_params is not None and name not in init_params]
        if missing:
            raise ValueError(f"init_params has no value for {', '.join(missing)}. Give one for every latent site.")
        begin = functools.partial(_begin, posterior, self._fit[2])
        if is_prng_key(rng_key):
            return begin(rng_key, init_params)
        return posterior.target.map(begin, rng_key, init_params)

    def sample(self, state: PCNState, model_args: tuple, model_kwargs: dict[str, Any]) -> PCNState:
        posterior = self._posterior(model_args, model_kwargs)
        step = functools.partial(_step, posterior, self._num_warmup)
        return step(state) if state.point.ndim == 1 else posterior.target.map(step, state)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict[str, Any]) -> Callable[..., dict[str, Array]]:
        return lambda z: _constrain(self._posterior(model_args, model_kwargs), z)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sample_fn": None, "_fit": None}


def _same(first: Posterior, second: Posterior) -> bool:
    if first.is_abstract or second.is_abstract:
        return False
    (leaves, structure), (others, other_structure) = jax.tree.flatten(first.target), jax.tree.flatten(second.target)
    return operator.eq(structure, other_structure) and all(
        np.array_equal(a, b, equal_nan=True) for a, b in zip(leaves, others)
    )


def _constrain(posterior: Posterior, z: dict[str, Array]) -> dict[str, Array]:
    point = ravel_pytree([jnp.asarray(z[name], float) for name in posterior.shapes])[0]
    return Posterior(posterior.call, centred=posterior.shapes).target.evaluate(point).values


def _begin(posterior: Posterior, start: _Start, rng_key: Array, given: dict[str, Array] | None) -> PCNState:
    """At the point given, if its density is finite, and otherwise at one of the starts."""
    rng_key, start_key = jax.random.split(rng_key)
    target = posterior.target
    heights = target.map(target.log_density, start.points) if start.log_densities is None else start.log_densities
    chosen = jnp.where(jnp.isfinite(heights), jax.random.uniform(start_key, (_STARTS,)), -1).argmax()
    point, value = jnp.asarray(start.points)[chosen], jnp.asarray(heights)[chosen]
    if given is not None:
        values = _constrain(posterior, given)
        own = posterior.locate(lambda site: values[site["name"]])
        at_own = target.log_density(own)
        point, value = jnp.where(jnp.isfinite(at_own), own, point), jnp.where(jnp.isfinite(at_own), at_own, value)
    zero, count, tuning = jnp.zeros(()), jnp.zeros((), int), jax.tree.map(jnp.asarray, start.tuning)
    z = posterior.unconstrained(point)
    return PCNState(count, z, point, -value, count + 1, zero, zero, jnp.zeros((), bool), count, tuning, rng_key)


def _step(posterior: Posterior, num_warmup: int, state: PCNState) -> PCNState:
    # The key's bits are advanced by the library's generator, which is much cheaper here than JAX's default.
    next_key, step_key = jax.random.split(as_key(jax.random.key_data(state.rng_key)[:2]))
    angle, gaussian = state.adapt_state
    white, excess = gaussian.whiten(state.point), excess_over(gaussian, posterior.target.log_density)
    moved, info = pcn_step(step_key, State(white, jnp.square(white).sum() / 2 - state.potential_energy), excess, angle)
    has_moved = (moved.position != white).any()
    if num_warmup:
        gain = jnp.where(state.i < num_warmup, 2 / (state.i + 10.0) ** 0.6, 0)
        angle = jnp.minimum(angle * jnp.exp(gain * (info.accept_prob - PCN_ACCEPTANCE)), QUARTER_TURN)
    since = jnp.where(state.i < num_warmup, state.i, state.i - num_warmup) + 1
    bits = jnp.resize(jax.random.key_data(next_key), jax.random.key_data(state.rng_key).shape)
    if state.rng_key.dtype != np.uint32:
        bits = jax.random.wrap_key_data(bits, impl=jax.random.key_impl(state.rng_key))
    point = jnp.where(has_moved, gaussian.colour(moved.position), state.point)
    energy = jnp.square(moved.position).sum() / 2 - moved.excess
    return state._replace(
        i=state.i + 1,
        z=posterior.unconstrained(point),
        point=point,
        potential_energy=jnp.where(has_moved, energy, state.potential_energy),
        accept_prob=info.accept_prob,
        mean_accept_prob=state.mean_accept_prob + (info.accept_prob - state.mean_accept_prob) / since,
        nan_proposals=state.nan_proposals + jnp.isnan(info.log_ratio),
        adapt_state=PCNAdaptState(angle, gaussian),
        rng_key=bits,
    )
