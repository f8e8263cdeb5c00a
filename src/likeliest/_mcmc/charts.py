"""The sampler's coordinates for one latent site: a chart maps a piece of a real vector to the site's value."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from numpyro.distributions import constraints, transforms
from numpyro.distributions.util import sum_rightmost

from likeliest._jax.private import is_traced
from likeliest._laws import safe
from likeliest._laws.running import Site, site_log_density, site_shape

_LARGEST_LOG = 230.0  # a scale of this size can still be squared
_MIXTURES = (dist.MixtureGeneral, dist.MixtureSameFamily)
_WITH_ATOMS = (dist.Delta, dist.discrete.HurdleProbs, dist.discrete.ZeroInflatedProbs)

_core = functools.partial(safe.unwrap, masks=False)


class Whitened(NamedTuple):
    """A Gaussian prior, as a function of standard normal noise."""

    loc: Array
    root: Array
    is_matrix: bool
    shape: tuple[int, ...]

    def forward(self, piece: Array) -> Array:
        return self.loc + ((self.root @ piece[..., None])[..., 0] if self.is_matrix else self.root * piece)

    def inverse(self, value: Array) -> Array:
        if not self.is_matrix:
            return (value - self.loc) / self.root
        root = jnp.broadcast_to(self.root, (*value.shape, value.shape[-1]))
        return solve_triangular(root, (value - self.loc)[..., None], lower=True)[..., 0]

    def log_prior(self, piece: Array) -> Array:
        scales = jnp.diagonal(self.root, axis1=-2, axis2=-1) if self.is_matrix else self.root
        return -(jnp.square(piece).sum() + piece.size * math.log(math.tau)) / 2 + _nan_if_negative(scales)

    def draw(self, key: Array) -> Array:
        return jax.random.normal(key, self.shape)


class Unconstrained(NamedTuple):
    """Any prior, through NumPyro's map from the real line to its support."""

    site: Site
    bijection: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bijection.inverse_shape(site_shape(self.site))

    def forward(self, piece: Array) -> Array:
        return self.bijection(piece)

    def inverse(self, value: Array) -> Array:
        return self.bijection.inv(value)

    def log_prior(self, piece: Array) -> Array:
        value = self.forward(piece)
        stretch = self.bijection.log_abs_det_jacobian(piece, value)
        return site_log_density(self.site | {"value": value}).sum() + stretch.sum()

    def draw(self, key: Array) -> Array:
        return self.inverse(safe.draw(_expanded(self.site["fn"], site_shape(self.site)), key))

    def is_rounded(self, piece: Array) -> Array:
        """Whether float64 can barely tell the value from the edge of the support."""
        further = 1.15 * piece  # mass that comes this close to being lost shows that some is
        return ~(jnp.abs(self.inverse(self.forward(further)) - further) < 0.5 + 1e-9 * jnp.abs(piece)).all()


class InLogs(Unconstrained):
    """Gamma, Beta and Dirichlet priors and their mixtures, which can hold real mass where the value underflows."""

    def forward(self, piece: Array) -> Array:
        is_simplex = isinstance(self.bijection, _Sticks)
        return self.bijection(piece if is_simplex else piece.clip(-_LARGEST_LOG, _LARGEST_LOG))

    def log_prior(self, piece: Array) -> Array:
        return self._log_density(self.site["fn"], piece).sum()

    def draw(self, key: Array) -> Array:
        return self._draw(self.site["fn"], key, site_shape(self.site))

    def _log_density(self, fn: dist.Distribution, piece: Array) -> Array:
        core = _core(fn)
        if isinstance(core, _MIXTURES):
            if isinstance(core, dist.MixtureSameFamily):
                parts = self._log_density(core.component_distribution, jnp.expand_dims(piece, core.mixture_dim))
            else:
                parts = jnp.stack([self._log_density(part, piece) for part in core.component_distributions], -1)
            found = jax.nn.logsumexp(jax.nn.log_softmax(core.mixing_distribution.logits) + parts, -1)
        elif not _has_formula(core, self.bijection):
            value = self.forward(piece)
            stretch = self.bijection.log_abs_det_jacobian(piece, value)
            spare_dims = core.event_dim - self.bijection.domain.event_dim
            found = safe.log_density(core, value) + sum_rightmost(stretch, spare_dims)
        elif isinstance(core, dist.Gamma):
            log_value, shape = piece + jnp.log(core.rate), 1.0 * core.concentration
            found = shape * log_value - jnp.exp(log_value) - gammaln(shape) + _nan_if_negative(shape)
        else:
            shapes, logs = _concentrations(core), _log_shares(piece if core.event_dim else piece[..., None])
            found = (shapes * logs - gammaln(shapes)).sum(-1) + gammaln(shapes.sum(-1)) + _nan_if_negative(shapes)
        return sum_rightmost(found, fn.event_dim - core.event_dim)

    def _draw(self, fn: dist.Distribution, key: Array, shape: tuple[int, ...]) -> Array:
        core = _core(fn)
        batch = shape[: len(shape) - core.event_dim]
        if isinstance(core, _MIXTURES):
            key, *keys = jax.random.split(key, core.mixture_size + 1)
            if isinstance(core, dist.MixtureSameFamily):
                parts = self._draw(core.component_distribution, keys[0], (*batch, len(keys), *core.event_shape))
            else:
                parts = jnp.stack([self._draw(*pair, shape) for pair in zip(_parts(core), keys)], len(batch))
            chosen = jax.random.categorical(key, core.mixing_distribution.logits, shape=batch)
            chosen = chosen.reshape(*batch, 1, *[1] * core.event_dim)
            return jnp.take_along_axis(parts, chosen, len(batch)).squeeze(len(batch))
        if not _has_formula(core, self.bijection):
            return self.inverse(safe.draw(_expanded(core, shape), key))
        if isinstance(core, dist.Gamma):
            return jax.random.loggamma(key, core.concentration, shape) - jnp.log(core.rate)
        shapes = _concentrations(core)
        piece = _log_odds(jax.random.loggamma(key, shapes, (*batch, shapes.shape[-1])))
        return piece if core.event_dim else piece[..., 0]


class Pushed(NamedTuple):
    """A transformed prior, in the coordinates of its base, which knows its support and its edges."""

    base: Any
    transform: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def forward(self, piece: Array) -> Array:
        return self.transform(self.base.forward(piece))

    def inverse(self, value: Array) -> Array:
        return self.base.inverse(self.transform.inv(value))

    def log_prior(self, piece: Array) -> Array:
        return self.base.log_prior(piece)

    def draw(self, key: Array) -> Array:
        return self.base.draw(key)


Chart = Whitened | Unconstrained | Pushed


class _Sticks(transforms.StickBreakingTransform):
    """NumPyro's stick breaking, done in logs, so that no share is lost to the rounding of the others."""

    def __call__(self, piece: Any) -> Array:
        return jnp.exp(jnp.maximum(_log_shares(piece), -3 * _LARGEST_LOG))

    def _inverse(self, value: Any) -> Array:
        return _log_odds(jnp.log(value))


def _log_shares(piece: Array) -> Array:
    odds, zero = piece - np.log(np.arange(piece.shape[-1], 0, -1)), jnp.zeros_like(piece[..., :1])
    return jnp.append(log_sigmoid(odds), zero, -1) + jnp.append(zero, log_sigmoid(-odds).cumsum(-1), -1)


def _log_odds(log_shares: Array) -> Array:
    rest = jax.lax.cumlogsumexp(log_shares[..., 1:], log_shares.ndim - 1, reverse=True)
    return log_shares[..., :-1] - rest + np.log(np.arange(rest.shape[-1], 0, -1))


def _concentrations(core: Any) -> Array:
    if isinstance(core, dist.Beta):
        return 1.0 * jnp.stack(jnp.broadcast_arrays(core.concentration1, core.concentration0), -1)
    return 1.0 * jnp.asarray(core.concentration)


def _nan_if_negative(parameter: Any) -> Array:
    return jnp.where(jnp.all(parameter >= 0), 0.0, jnp.nan)


def _expanded(fn: dist.Distribution, shape: tuple[int, ...]) -> dist.Distribution:
    return fn.expand(shape[: len(shape) - fn.event_dim])


def _parts(mixture: Any) -> list[dist.Distribution]:
    is_general = isinstance(mixture, dist.MixtureGeneral)
    return mixture.component_distributions if is_general else [mixture.component_distribution]


def _components(fn: dist.Distribution) -> list[Any]:
    """The laws that a mixture is made of, at any depth."""
    core = safe.unwrap(fn)
    return [law for part in _parts(core) for law in _components(part)] if isinstance(core, _MIXTURES) else [core]


def _has_formula(core: Any, bijection: Any) -> bool:
    family = {transforms.ExpTransform: dist.Gamma, transforms.SigmoidTransform: dist.Beta, _Sticks: dist.Dirichlet}
    return isinstance(core, family.get(type(bijection), ())) and safe.is_from_numpyro(type(core))


def _is(end: Any, number: float) -> bool:
    return not is_traced(end) and bool(np.all(np.asarray(end) == number))


def ends(fn: dist.Distribution) -> tuple[Any, Any]:
    """The least and greatest value of each coordinate. For a mixture NumPyro declares only its first part's."""

    def furthest(values: tuple[Any, ...], sign: int) -> Any:
        if any(_is(value, sign * np.inf) for value in values):
            return sign * np.inf
        xp = jnp if is_traced(values) else np
        return functools.reduce(xp.maximum if sign > 0 else xp.minimum, values)

    lows, highs = zip(*(safe.bounds(safe.true_support(law)) for law in _components(fn)))
    return furthest(lows, -1), furthest(highs, 1)


def _bijection(fn: dist.Distribution) -> Any:
    supports = [safe.true_support(law) for law in _components(fn)]
    while any(isinstance(support, constraints.independent) for support in supports):
        supports = [getattr(support, "base_constraint", support) for support in supports]
    if any(support.event_dim for support in supports):
        if len(set(map(type, supports))) > 1:
            raise NotImplementedError
        return _Sticks() if isinstance(supports[0], type(constraints.simplex)) else transforms.biject_to(supports[0])
    low, high = ends(fn)
    if _is(low, -np.inf):
        support = constraints.real if _is(high, np.inf) else constraints.less_than(high)
    elif _is(high, np.inf):
        support = constraints.positive if _is(low, 0) else constraints.greater_than(low)
    else:
        support = constraints.unit_interval if _is(low, 0) and _is(high, 1) else constraints.interval(low, high)
    return transforms.biject_to(support)


def plain_chart(site: Site) -> Unconstrained:
    """The coordinates that NumPyro's own kernels use."""
    name, fn = site["name"], site["fn"]
    if any(safe.is_discrete(law) or isinstance(law, _WITH_ATOMS) for law in _components(fn)):
        raise ValueError(
            f"The latent site {name!r} is discrete, or has mass at one point, and only continuous parameters can be "
            "sampled. Sum its cases out, for example with a mixture in the likelihood, or observe it."
        )
    try:
        bijection = _bijection(fn)
    except NotImplementedError:
        raise ValueError(
            f"The latent site {name!r} has a support that NumPyro cannot map to the real line. Reparameterise it."
        ) from None
    if safe.is_proper(fn) and site["scale"] is None and any(_has_formula(law, bijection) for law in _components(fn)):
        return InLogs(site, bijection)
    return Unconstrained(site, bijection)


def chart_of(site: Site) -> Chart:
    """The coordinates in which the site's prior is simplest."""
    core, shape = _core(site["fn"]), site_shape(site)
    if site["scale"] is None:
        if type(core).log_prob is dist.Normal.log_prob:
            return Whitened(core.loc, core.scale, False, shape)
        if type(core) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal):
            return Whitened(core.loc, core.scale_tril, True, shape)
        if type(core).log_prob is dist.TransformedDistribution.log_prob:
            transform = transforms.ComposeTransform(core.transforms)
            base = _expanded(core.base_dist, transform.inverse_shape(shape))
            return Pushed(chart_of(site | {"fn": base, "kwargs": {}}), transform)
    return plain_chart(site)


def has_mixture(fn: dist.Distribution) -> bool:
    """Whether the law is a mixture, or a transform of one."""
    core = safe.unwrap(fn)
    return isinstance(core, _MIXTURES) or (type(core) is dist.TransformedDistribution and has_mixture(core.base_dist))
