"""The law with a given density, up to a constant."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial

from likeliest._data.rows import Shape
from likeliest._jax.precision import require_float64
from likeliest._jax.private import eagerly, is_traced
from likeliest._jax.seeds import example_key
from likeliest._jax.traced import trace
from likeliest._laws import safe
from likeliest._laws.protocol import CannotSimulate
from likeliest.distributions._constant import Integral, integrate, pilot
from likeliest.distributions._faults import refuse
from likeliest.distributions._pair import Pair
from likeliest.distributions._rejection import MOST_ERROR, Envelope, accept_and_reject, study
from likeliest.distributions._staging import FunctionLaw, as_floats, over_batches, read_function, staged

_MOST_LAWS = 20_000


@dataclass(frozen=True)
class LogConstant:
    """The log of the integral of ``exp(log_density)``.

    Attributes
    ----------
    value
        A float, or an array for a batch of laws.
    error
        Its standard error if the method is ``"importance sampling"``, and otherwise a cautious estimate of its error.
    method
        ``"quadrature"``, ``"summation"`` or ``"importance sampling"``.
    """

    value: Any
    error: Any
    method: str


class AcceptReject(FunctionLaw):
    """The law whose density is proportional to ``exp(log_density)``, drawn from by rejection.

    A proposal X is accepted with probability ``exp(log_density(X) - proposal.log_prob(X) - log_bound)``.
    ``log_prob`` includes the constant. Both follow any latents of a model that ``log_density`` closes over.

    Parameters
    ----------
    log_density
        A function of one observation, written with ``jax.numpy``. It may lack its constant. If it gives a
        value for each element of a batch, the result is a batch of laws, and it must work elementwise.
    proposal
        A NumPyro distribution of numbers or vectors, continuous or discrete, with tails as heavy as the
        target's. The law is confined to its support.
    log_bound
        An upper bound on ``log_density(x) - proposal.log_prob(x)``. By default one is searched for.

    Raises
    ------
    ValueError
        On drawing, if the bound is seen to be false, the ratio seems unbounded, or fewer than one proposal in
        100,000 would be accepted. Compiled code raises JAX's runtime error with the same message.

    Examples
    --------
    >>> import jax, likeliest as lk, numpyro.distributions as dist
    >>> quartic = lk.distributions.AcceptReject(lambda x: -(x**4), dist.Normal(0, 1))
    >>> round(quartic.acceptance_rate, 2), round(quartic.log_constant.value, 6)  # log(2 Gamma(5/4))
    (0.68, 0.594875)
    >>> print(f"{quartic.sample(jax.random.key(0), (100_000,)).var():.2f}")  # Gamma(3/4) / Gamma(1/4)
    0.34
    """

    pytree_data_fields = ("proposal", "_given_bound")

    def __init__(
        self,
        log_density: Callable[[Array], Any],
        proposal: dist.Distribution,
        log_bound: Any = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(proposal, dist.Distribution):
            raise TypeError(f"proposal must be a NumPyro distribution, such as Normal(0, 1), not {proposal!r}.")
        if not safe.is_proper(proposal):
            raise ValueError("proposal must be a proper distribution that can be drawn from, without a mask.")
        function, result = read_function("log_density", log_density, proposal.shape(), safe.is_discrete(proposal))
        if result and not (proposal.event_shape and result in (proposal.shape(), (1,) * (not proposal.batch_shape))):
            proposal = proposal.expand(np.broadcast_shapes(result, proposal.batch_shape))
        else:
            proposal = proposal.to_event()
        if math.prod(proposal.batch_shape) > _MOST_LAWS:
            raise ValueError(
                f"log_density describes a batch of {math.prod(proposal.batch_shape):,} laws, each with a constant to "
                f"integrate, and the limit is {_MOST_LAWS:,}. Shift and scale one law with TransformedDistribution."
            )
        self._function, self.proposal, self._support = function, proposal, _support_of(proposal)
        self._given_bound = np.nan if log_bound is None else _read_bound(log_bound, proposal.batch_shape)
        super().__init__(proposal.batch_shape, proposal.event_shape, validate_args=validate_args)

    def _read(self) -> Pair:
        require_float64()
        layout = math.prod(self.batch_shape), math.prod(self.event_shape)

        def densities(x: Array) -> tuple[Array, Array]:
            x = x.reshape(self.shape())
            proposal = safe.log_density(self.proposal, x).reshape(-1)
            target = jnp.asarray(self._function(x), float).reshape(layout[0], -1).sum(1)
            return jnp.where(proposal == -jnp.inf, -jnp.inf, target), proposal

        def draw(key: Array) -> Array:
            try:
                return safe.draw(self.proposal, key).reshape(layout)
            except NotImplementedError as error:
                raise ValueError("proposal cannot be drawn from. Give one that has a sample method.") from error

        low, high = (as_floats(end, self.shape()).reshape(layout) for end in safe.bounds(self.support))
        snapshot = trace(densities, jax.ShapeDtypeStruct(layout, float))
        return Pair(snapshot, trace(draw, example_key()), low, high, self.support.is_discrete)

    def _integral(self, pair: Pair) -> Integral:
        if is_traced(pair):
            return _light_integral(pair)
        integral, faults, envelope = study(pair, np.nan)
        # A standard error means nothing if the weights are unbounded.
        return refuse(envelope.faults if integral.is_random else faults, integral)

    def _envelope(self, pair: Pair) -> Envelope:
        envelope = study(pair, self._given_bound)[2]
        return envelope if is_traced(envelope) else refuse(envelope.faults, envelope, CannotSimulate)

    def _per_law(self, values: Any) -> Any:
        values = values.reshape(self.batch_shape)
        return values if is_traced(values) or self.batch_shape else float(values)

    @property
    def has_rsample(self) -> bool:
        return False

    @property
    def log_bound(self) -> Any:
        """The bound that was given, or the one that was found."""
        return self._per_law(self._envelope(self._read()).log_bound)

    @property
    def acceptance_rate(self) -> Any:
        """The probability that a proposal is accepted. Its relative error is ``log_constant.error``."""
        return self._per_law(self._envelope(self._read()).rate)

    @property
    def log_constant(self) -> LogConstant:
        """What ``log_prob`` subtracts from ``log_density``, with its error and method."""
        integral = self._integral(self._read())
        is_random = math.prod(self.event_shape) > 1 if is_traced(integral) else integral.is_random
        method = "importance sampling" if is_random else "summation" if self.is_discrete else "quadrature"
        return LogConstant(self._per_law(integral.log_value), self._per_law(integral.error), method)

    def log_prob(self, value: Any) -> Array:
        """The log density, constant included."""
        pair, value = self._read(), jnp.asarray(value, float)
        if value.shape[value.ndim - self.event_dim :] != self.event_shape:
            raise ValueError(f"One observation has shape {self.event_shape}, but the value has shape {value.shape}.")
        value = jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, self.shape()))
        return _log_prob(pair, self._integral(pair), value, batch_shape=self.batch_shape, event_shape=self.event_shape)

    def bulk_sampler(self) -> Callable[[Array, Shape], Array]:
        pair = self._read()
        return Partial(_sample, pair, self._envelope(pair), np.zeros(self.shape()))


def _support_of(proposal: dist.Distribution) -> dist.constraints.Constraint:
    """The proposal's support, with bounds that are plain numbers where its parameters are."""
    with contextlib.nullcontext() if is_traced(proposal) else eagerly():
        support = safe.true_support(proposal)
    spare = proposal.event_dim - support.event_dim
    return dist.constraints.independent(support, spare) if spare else support


def _read_bound(log_bound: Any, batch_shape: Shape) -> Any:
    is_plain = not is_traced(log_bound)
    if is_plain and np.asarray(log_bound).dtype.kind not in "fiu":
        raise TypeError(f"log_bound must be a number or None, not {log_bound!r}.")
    if is_plain and not np.isfinite(log_bound).all():
        raise ValueError(f"log_bound must be finite, not {log_bound!r}. Leave it out to have one found.")
    if np.shape(log_bound) not in ((), batch_shape):
        raise ValueError(f"log_bound must be one number for each law, but it has shape {np.shape(log_bound)}.")
    return as_floats(log_bound, batch_shape).ravel()


@staged
def _light_integral(pair: Pair) -> Integral:
    return integrate(pair, pilot(pair, thorough=False), thorough=False)._replace(x=None)


@staged
def _log_prob(pair: Pair, integral: Integral, x: Array, *, batch_shape: Shape, event_shape: Shape) -> Array:
    def one(x: Array) -> Array:
        return (pair.densities(x.reshape(pair.low.shape))[0] - log_constant).reshape(batch_shape)

    log_constant = jnp.where(integral.error < MOST_ERROR, integral.log_value, jnp.nan)
    return over_batches(one, batch_shape + event_shape, x)


def _sample(pair: Pair, envelope: Envelope, example: Array, key: Array, sample_shape: Shape) -> Array:
    count = math.prod(sample_shape)
    draws, faults = accept_and_reject(pair, envelope, key, count=max(count, 1))
    return refuse(faults, draws, CannotSimulate)[:count].reshape(sample_shape + example.shape)
