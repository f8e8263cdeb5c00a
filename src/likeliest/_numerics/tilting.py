"""The upper tail of a sum of independent scores near one point, to relative accuracy however small it is.

The law is tilted exponentially until that point is its centre (the saddlepoint), convolved there by
FFT, where rounding does no harm, and tilted back. A long sum is normal there, and needs no FFT.
A heavy tail has no tilt, so values large enough to
carry the sum past the point on their own are first taken out and counted exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import erfcx

from likeliest._numerics.atoms import collision_chance

_FEWEST_BINS, _MOST_BINS = 2048, 2**21
_WINDOW_DEPTH = 36.0  # the window leaves out no more than exp(-this) of the tilted law
_NEARLY_NORMAL = 0.01  # a skewness at which the terms that Edgeworth's first leaves out are below 1e-4
_STEEPEST = 0.15  # a smooth tail is resolved where its log changes by less than this from bin to bin


class Summand(NamedTuple):
    """``count`` independent draws from rising ``values``, with a row of weights for each version."""

    values: np.ndarray
    weights: np.ndarray
    copies: int


class Panel(NamedTuple):
    """log P(sum >= point) in each version, at those points of a grid where it can be trusted."""

    points: np.ndarray
    log_tails: np.ndarray
    step: float
    is_lattice: bool
    lumpiness: float
    """If the values are discrete but were smoothed: about what share of the tail is exact ties."""


class _Tilted(NamedTuple):
    """One summand under a tilt, with its values measured from their tilted mean."""

    offsets: np.ndarray
    chances: np.ndarray
    mean: float
    log_normaliser: float
    copies: int


def _tilt(values: np.ndarray, log_weights: np.ndarray, copies: int, tilt: float) -> _Tilted:
    exponent = log_weights + tilt * (values - values[-1]) if tilt * (values[-1] - values[0]) < 1e3 else None
    anchor = values[-1]
    if exponent is None:  # measure from the likeliest value, to keep the digits
        anchor = values[(log_weights + tilt * values).argmax()]
        exponent = log_weights + tilt * (values - anchor)
    top = exponent.max()
    chances = np.exp(exponent - top)
    total = chances.sum()
    chances /= total
    mean = chances @ values
    return _Tilted(values - mean, chances, mean, top + np.log(total) + tilt * (anchor - mean), copies)


def _deviation(parts: Sequence[_Tilted]) -> float:
    return np.sqrt(sum(part.copies * ((part.chances * part.offsets) @ part.offsets) for part in parts))


def _quartile_range(part: _Tilted) -> float:
    return np.ptp(part.offsets[np.searchsorted(part.chances.cumsum(), (0.25, 0.75))])


def _reach(parts: Sequence[_Tilted], side: int, scale: float, depth: float) -> float:
    """Chernoff's bound on how far to one side of its mean the sum goes, but for a chance of exp(-depth)."""
    slopes, exponent, furthest = np.sqrt(2 * depth) / scale * 3.0 ** np.arange(-5, 2), depth, 0.0
    for part in parts:
        # Each group of neighbours is given its outermost value, which can only widen the bound.
        offsets, chances = side * part.offsets[::side], part.chances[::side]
        ends = np.unique(np.append(np.arange(0, len(offsets), max(len(offsets) // 512, 1)), len(offsets)))
        ends = ends if part.copies < 64 else np.arange(len(offsets) + 1)
        terms = np.log(np.add.reduceat(chances, ends[:-1])) + slopes[:, None] * offsets[ends[1:] - 1]
        top = terms.max(1)
        exponent = exponent + part.copies * (top + np.log(np.exp(terms - top[:, None]).sum(1)))
        furthest += part.copies * offsets[-1]
    return max(min(np.nanmin(np.append(exponent / slopes, np.inf)), furthest), 0.0)


def _solve_tilt(summands: Sequence[Summand], target: float, mean: float) -> tuple[float, list[_Tilted]]:
    """The tilt that centres the sum on the target; or a slight one, which still tames a heavy lower tail."""
    log_weights = [np.log(summand.weights[0]) for summand in summands]
    log_mass = sum(summand.copies * np.log(summand.weights[0].sum()) for summand in summands)
    gaps = [np.diff(summand.values[-2:]) for summand in summands if len(summand.values) > 1]
    span = max(np.ptp(summand.values) for summand in summands)
    low, high = np.log(1e-9 / span), np.log(60 / np.min(gaps))
    if target < mean:
        high = min(high, np.log(4 / (mean - target)))
    guess = None
    for _ in range(60):
        log_tilt = guess if guess is not None and low < guess < high else (low + high) / 2
        tilt = np.exp(log_tilt)
        parts = [_tilt(s.values, w, s.copies, tilt) for s, w in zip(summands, log_weights)]
        excess, deviation = sum(p.copies * p.mean for p in parts) - target, _deviation(parts)
        divergence = log_mass - sum(part.copies * part.log_normaliser for part in parts)
        too_small = excess < -0.3 * deviation or divergence < 0.1
        too_large = (excess >= 0.3 * deviation and divergence > 1) or deviation == 0
        if not (too_small or too_large) or high - low < 1e-9:
            break
        low, high = (low, log_tilt) if too_large else (log_tilt, high)
        # Newton's step, taken every other time so that bisection still bounds the work.
        step = max(-excess / deviation**2, 0.8 / deviation - tilt) if guess is None and deviation > 0 else np.nan
        guess = np.log(tilt + step) if tilt + step > 0 else None
    return tilt, parts


def _bin(position: np.ndarray, weights: np.ndarray, size: int, is_lattice: bool) -> np.ndarray:
    """Put weights on a circular grid, keeping three moments; the cruder version keeps two."""
    nearest = np.round(position)
    if is_lattice:
        return np.array([np.bincount(nearest.astype(int) % size, row, size) for row in weights])
    left = np.floor(position)
    d, e = position - left, position - nearest
    cubic = (
        np.array([-d * (d - 1) * (d - 2), 3 * (d * d - 1) * (d - 2), -3 * d * (d + 1) * (d - 2), d * (d * d - 1)]) / 6
    )
    quadratic = np.array([e * (e - 1) / 2, 1 - e * e, e * (e + 1) / 2])
    stencils = [
        (((start.astype(int) + np.arange(-1, len(shares) - 1)[:, None]) % size).ravel(), shares)
        for start, shares in ((left, cubic), (nearest, quadratic))
    ]
    versions = ((*stencils[index == 1], row) for index, row in enumerate(weights))
    return np.array([np.bincount(bins, (shares * row).ravel(), size) for bins, shares, row in versions])


def _nearly_normal_tails(
    summands: Sequence[Summand], parts: Sequence[_Tilted], tilt: float, deviation: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Points and their log tails by Edgeworth's series, if the tilted sum is long enough for that to be exact."""
    cumulants = np.zeros((5, 1))
    for summand, part in zip(summands, parts):
        weights, offsets = (
            summand.weights / summand.weights[0] * part.chances,
            (part.offsets / deviation).clip(-1e60, 1e60),
        )
        mass = weights.sum(1)
        mean, second, third, fourth = (weights @ offsets**power / mass for power in range(1, 5))
        cumulants = cumulants + part.copies * np.array([np.log(mass), mean, second - mean**2, third, fourth])
    log_mass, shift, variance, skewness, fourth = cumulants[..., None]
    if not fourth[0, 0] < _NEARLY_NORMAL**2:  # which also bounds the square of the skewness
        return None
    standard, slope = np.linspace(-4.5, 4.5, 145), tilt * deviation * np.sqrt(variance)
    z = (standard - shift) / np.sqrt(variance)
    mills = np.sqrt(np.pi / 2) * erfcx((z + slope) / np.sqrt(2))
    hermite = (z * z - 1 - slope * (z - slope)) / mills - slope**3  # the mean of the third polynomial beyond z
    log_tails = (
        np.log(mills * (1 + skewness / 6 * hermite) / np.sqrt(2 * np.pi)) - z * z / 2 - tilt * deviation * standard
    )
    log_tails += log_mass + sum(part.copies * part.log_normaliser for part in parts)
    return sum(part.copies * part.mean for part in parts) + deviation * standard, log_tails


def tail_panel(
    summands: Sequence[Summand], target: float, spacing: float, is_discrete: bool, fineness: int
) -> Panel | None:
    """The tail of the sum around ``target``. ``spacing`` is the step of the values' lattice, or 0."""
    plain = [_tilt(s.values, np.log(s.weights[0]), s.copies, 0.0) for s in summands]
    mean = sum(part.copies * part.mean for part in plain)
    scale = np.sqrt(sum(part.copies * (part.chances @ np.abs(part.offsets)) ** 2 for part in plain))
    margin = _reach(plain, -1, scale, depth=12.0)
    valid_to = max(target, mean) + 0.5 * max(target - mean, 0) + max(margin, 12 * scale)
    capped, log_whole, log_kept_share = [], np.zeros(1), np.zeros(1)
    for summand, part in zip(summands, plain):
        stop = np.searchsorted(part.offsets, valid_to - mean + margin, side="right")
        whole = summand.weights.sum(1)
        log_whole = log_whole + summand.copies * np.log(whole)
        log_kept_share = log_kept_share + summand.copies * np.log1p(-summand.weights[:, stop:].sum(1) / whole)
        capped.append(Summand(summand.values[:stop], summand.weights[:, :stop], summand.copies))
    log_sure = (log_whole + np.log(-np.expm1(log_kept_share)))[:, None]
    if all(len(summand.values) == 1 for summand in capped):
        points = sum(s.copies * s.values[0] for s in capped) + np.array([0, spacing or 1e-6 * scale, valid_to - mean])
        log_tails = np.hstack([log_whole[:, None], log_sure, log_sure])
        return Panel(points, log_tails, valid_to - mean, True, 0.0)

    tilt, parts = _solve_tilt(capped, target, mean)
    deviation, draws = _deviation(parts), sum(part.copies for part in parts)
    if not 0 < deviation < np.inf:
        return None
    # A lattice is smoothed only if it is long and the risk far below any float; its steps then count as error.
    is_deep = tilt * deviation > 60 and deviation > 1000 * spacing
    is_smooth = (
        not is_discrete or is_deep or (not spacing and all(collision_chance(p.chances, p.copies) < 1e-9 for p in parts))
    )
    if is_smooth and (normal := _nearly_normal_tails(capped, parts, tilt, deviation)):
        points, log_tails = normal
        trusted = (points <= valid_to) | np.isneginf(log_sure[0])
        return Panel(
            points[trusted], np.logaddexp(log_tails, log_sure)[:, trusted], points[1] - points[0], False, tilt * spacing
        )
    kept = [np.flatnonzero(part.chances > np.exp(-_WINDOW_DEPTH - 8) / draws) for part in parts]
    parts = [p._replace(offsets=p.offsets[k], chances=p.chances[k]) for p, k in zip(parts, kept)]
    below, above = (_reach(parts, side, deviation, _WINDOW_DEPTH) for side in (-1, 1))
    is_lattice = spacing > 0 and below + above < (_MOST_BINS - 8) * spacing
    if is_lattice:
        step, size = spacing, fft.next_fast_len(int((below + above) / spacing) + 8, real=True)
    else:
        core = np.sqrt(sum(part.copies * _quartile_range(part) ** 2 for part in parts)) or np.inf
        # Bins must resolve one draw, the slope that the tilt takes out, and the core of a heavy-tailed sum.
        density = max(3 * np.sqrt(draws) / deviation, 16 * tilt, min(32 / core, 2**16 / (below + above)))
        wanted = fineness * max(density * (below + above), _FEWEST_BINS)
        size = fft.next_fast_len(int(min(wanted, _MOST_BINS)), real=True)
        step = (below + above) / (size - 64)
        below += 32 * step  # room for the blur of binning
    if not step > 0:
        return None

    spectrum, origin, log_normaliser = np.ones(1, complex), 0.0, 0.0
    for summand, part, index in zip(capped, parts, kept):
        anchor = part.offsets[part.chances.argmax()] if is_lattice else 0.0
        weights = summand.weights[:, index] / summand.weights[0, index] * part.chances
        spectrum = spectrum * fft.rfft(_bin((part.offsets - anchor) / step, weights, size, is_lattice)) ** part.copies
        origin, log_normaliser = origin + part.copies * anchor, log_normaliser + part.copies * part.log_normaliser
    bins = np.arange(size) + int(np.floor((-below - origin) / step)) - 1
    mass, offsets = fft.irfft(spectrum, size)[:, bins % size], origin + bins * step
    untilt = log_normaliser - tilt * offsets
    log_tails = np.logaddexp.accumulate((np.log(np.maximum(mass, 1e-300)) + untilt)[:, ::-1], axis=1)[:, ::-1]
    log_tails = np.logaddexp(log_tails, log_sure)

    noise = 1e-16 * (draws + 30) * mass[0].max() * min(size, 1 / -np.expm1(-tilt * step))
    points = sum(part.copies * part.mean for part in parts) + offsets - (0 if is_lattice else step / 2)
    trusted = (log_tails[0] > np.log(1e4 * noise) + untilt) & ((points <= valid_to) | np.isneginf(log_sure[0]))
    if not is_lattice:
        steep = np.abs(np.diff(log_tails[0], prepend=log_tails[0, 0])) > _STEEPEST
        trusted &= np.convolve(steep, np.ones(5), "same") == 0
    lumpiness = 0.0
    if is_discrete and not is_lattice:
        lumpiness = np.prod([collision_chance(p.chances, p.copies) for p in parts]) * (2 + 4 * tilt * deviation)
    return Panel(points[trusted], log_tails[:, trusted], step, is_lattice, lumpiness)
