"""Finding a posterior's modes from dispersed starts, and a Gaussian for each."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from likeliest._mcmc.gaussian import Gaussian, laplace, standard
from likeliest._mcmc.target import LOW_DIMENSION, Posterior, batch_size, log_densities, values_and_gradients
from likeliest._mcmc.validity import feasibility_slopes, rough_draws

Slopes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From points to their log densities and gradients."""

_MEMORY = 10
_MOST_MODES = 12
_NEGLIGIBLE = 9.0  # a mode whose log mass is this far below the greatest is dropped


class Modes(NamedTuple):
    """Gaussians about the modes that hold mass, heaviest first."""

    gaussians: list[Gaussian]
    log_masses: np.ndarray
    is_complete: bool
    """False if the search suggests that it has missed some."""
    peak: np.ndarray
    """A point of finite density: the heaviest mode, if any could be looked for."""


def slopes_of(posterior: Posterior) -> Slopes | None:
    """By automatic differentiation, else by differences if the dimension is low, else not at all."""
    target, size = posterior.target, posterior.target.dimension
    if posterior.has_gradient:
        return lambda points: values_and_gradients(target, points)
    if size > LOW_DIMENSION:
        return None

    def by_differences(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = 1e-4 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        values = log_densities(target, (points[:, None] + offsets).reshape(-1, size)).reshape(len(points), -1)
        with np.errstate(invalid="ignore"):
            return values[:, 0], (values[:, 1 : size + 1] - values[:, size + 1 :]) / 2e-4

    return by_differences


def dispersed_starts(
    posterior: Posterior, count: int, rng: np.random.Generator, near: Gaussian | None = None
) -> np.ndarray:
    """Points of finite density, drawn about as widely as ``near`` or a whitened prior, and sought if that fails."""
    size = posterior.target.dimension
    found, metric = np.empty((0, size)), near or standard(size, 0)
    for spread in (1.3, 1.3, 1.3, *np.tile([0.3, 1, 3, 0.01, 10], 8)):
        points = metric.colour(spread * rng.standard_normal((count, size)))
        if posterior.has_mixture and not near and not len(found):  # its parts may lie anywhere
            points = rough_draws(posterior, count, rng)
        found = np.vstack([found, points[np.isfinite(posterior.densities(points))]])
        if len(found) >= count:
            break
    for points in () if len(found) else _search(posterior, rng, is_thorough=not near):
        if len(found := points[np.isfinite(log_densities(posterior.target, points))]):
            break
    if not len(found):
        raise ValueError(
            "The model's log density is NaN or infinite at every starting point tried. Check that the data have no "
            "missing values and lie in the likelihood's support, that no index is out of range, and that the priors "
            "keep every parameter valid."
        )
    return np.resize(found, (count, size))


def _search(posterior: Posterior, rng: np.random.Generator, is_thorough: bool) -> Iterator[np.ndarray]:
    """Points that bring the data inside their supports, by ever smaller margins; then very many of the prior's."""
    target = posterior.target
    if posterior.has_gradient and (is_thorough or posterior.whole_model is not posterior.call):
        slopes, metric = feasibility_slopes(posterior), standard(target.dimension, 0)
        points = rng.standard_normal((batch_size(target), target.dimension))
        for margin in 0.1 ** np.arange(13):
            with np.errstate(all="ignore"):
                points = _climb(functools.partial(slopes, margin), metric, points, 200)[0]
            yield points
    if is_thorough:
        affordable = 1024 if target.calls_python else 2**26 // (256 + target.data_size + target.dimension)
        yield rough_draws(posterior, max(affordable, 64), rng)


def _climb(slopes: Slopes, metric: Gaussian, points: np.ndarray, most_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """L-BFGS from all the points in lockstep, so that a step costs one call; SciPy's would take one for each."""

    def evaluate(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = slopes(metric.colour(white))
        is_valid = np.isfinite(value) & np.isfinite(gradient).all(1)
        return np.where(is_valid, value, -np.inf), metric.pull_back(np.where(is_valid[:, None], gradient, 0))

    x = metric.whiten(points)
    value, gradient = evaluate(x)
    scale, length = 1 / np.maximum(np.linalg.norm(gradient, axis=1), 1), np.ones(len(x))
    history: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(most_steps):
        direction, shares = gradient, []
        for step, change in reversed(history):
            shares.append(np.vecdot(step, direction)[:, None])
            direction = direction - shares[-1] * change
        direction = scale[:, None] * direction
        for (step, change), share in zip(history, reversed(shares)):
            direction = direction + (share - np.vecdot(change, direction)[:, None]) * step
        promise = length * np.vecdot(direction, gradient)
        if history and not (promise > 1e-6).any():
            break
        step = length[:, None] * direction
        new_value, new_gradient = evaluate(x + step)
        moves = new_value >= value + 1e-4 * promise
        change = gradient - new_gradient
        curvature = np.vecdot(step, change)
        learns = moves & (curvature > 1e-12 * promise) & (curvature > 0)
        unit = np.where(learns, curvature, np.inf)[:, None] ** -0.5
        history = [*history[1 - _MEMORY :], (np.nan_to_num(step * unit), np.nan_to_num(change * unit))]
        scale = np.where(learns, curvature / np.vecdot(change, change), scale)
        length = np.where(learns, np.minimum(4 * length, 1), np.where(moves, np.minimum(3 * length, 1e12), length / 4))
        x, value = np.where(moves[:, None], x + step, x), np.where(moves, new_value, value)
        gradient = np.where(moves[:, None], new_gradient, gradient)
    return metric.colour(x), value


def find_modes(posterior: Posterior, rng: np.random.Generator, effort: int = 1, near: Gaussian | None = None) -> Modes:
    """Climb from dispersed starts, ``effort`` times as many as usual, drawn about ``near`` if it is given."""
    target, slopes = posterior.target, slopes_of(posterior)
    metric, count = near or standard(target.dimension), effort * batch_size(target)
    if slopes is None:
        return Modes([metric], np.zeros(1), False, dispersed_starts(posterior, 1, rng)[0])

    def fit(mode: np.ndarray) -> Gaussian:
        return laplace(lambda points: slopes(points)[1], mode, rng)

    def is_summit(gaussian: Gaussian, is_contested: bool) -> bool:
        point = gaussian.mean[None]
        if not np.square(gaussian.pull_back(slopes(point)[1])).sum() < 0.1:
            return False
        if not is_contested:  # on a level, curved ridge the Gaussian runs far off along the tangent
            axis = gaussian.scale * gaussian.basis[gaussian.stretch.argmax()] * gaussian.stretch.max()
            top, *sides = slopes(point + np.outer([0, 1, -1], axis))[0]
            return not 1e4 < top - max(sides) < np.inf
        # A point on a narrow, curved ridge looks like a mode to its own Gaussian, but keeps climbing.
        point, before = _climb(slopes, gaussian, point, 50)
        return _climb(slopes, fit(point[0]), point, 100)[1][0] - before[0] < 1e-4

    with np.errstate(all="ignore"):
        points, best = dispersed_starts(posterior, count, rng, near), -np.inf
        # Each round climbs in the metric of the last one's fit, which undoes bad scaling.
        for most_steps in (25, 50, 100, 200, 400, 400):
            points, values = _climb(slopes, metric, points, most_steps)
            peak, gain, best = points[values.argmax()], values.max() - best, values.max()
            if gain < 0.01:
                break
            metric = fit(peak)
        gaussians: list[Gaussian] = []
        masses, visits = [], []
        waiting = np.flatnonzero(values >= best - 40 - target.dimension)
        while len(waiting) and len(gaussians) < _MOST_MODES:
            top = waiting[values[waiting].argmax()]
            gaussian = metric if np.linalg.norm(metric.whiten(points[top])) < 0.3 else fit(points[top])
            if not is_summit(gaussian, is_contested=len(gaussians) > 0):
                if gaussians:  # this climb has not finished, so it shows no mode
                    waiting = waiting[waiting != top]
                    continue
                return Modes([gaussian], np.zeros(1), True, points[top])
            gaussians.append(gaussian)
            masses.append(values[top] + gaussians[-1].log_volume)
            is_apart = np.linalg.norm(gaussians[-1].whiten(points[waiting]), axis=1) > 1
            for index in np.flatnonzero(is_apart):  # apart only if a valley lies between
                line = np.linspace(points[top], points[waiting[index]], 10)[1:-1]
                is_apart[index] = not slopes(line)[0].min() > values[waiting[index]] - 1
            is_apart &= waiting != top
            visits.append((~is_apart).sum())
            waiting = waiting[is_apart]
    order = [index for index in np.argsort(masses)[::-1] if not masses[index] < max(masses) - _NEGLIGIBLE]
    # As in Good and Turing's estimate, modes that were seen once suggest others that were not seen at all.
    is_complete = len(order) == 1 or (
        not len(waiting) and (len(order) == 2 or min(visits[index] for index in order) > 1)
    )
    return Modes([gaussians[index] for index in order], np.array(masses)[order], is_complete, gaussians[order[0]].mean)
