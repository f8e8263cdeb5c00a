"""Chains of the pCN family: one compiled loop, and a warm-up that steers it from outside."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key, key_bits
from likeliest._mcmc.diagnostics import repeats_for, stickiness
from likeliest._mcmc.gaussian import DENSE_UP_TO, Gaussian, from_points, refine
from likeliest._mcmc.modes import slopes_of
from likeliest._mcmc.target import LOW_DIMENSION, Posterior, Target, log_densities
from likeliest._mcmc.transitions import Excess, State, hamiltonian_step, pcn_step

QUARTER_TURN = math.pi / 2
PCN_ACCEPTANCE, _HAMILTONIAN_ACCEPTANCE = 0.3, 0.9
MOST_STEPS = 48
_DIVERGENT = 1000.0
_WINDOW = 25
_REFITS = (0.16, 0.36, 0.68)  # the shares of warm-up after which the Gaussian is fitted again

Progress = Callable[[int], Any]


class Run(NamedTuple):
    """Draws as (draw, chain, dimension), and ArviZ's sample statistics as (draw, chain)."""

    points: np.ndarray
    stats: dict[str, np.ndarray]

    @property
    def pooled(self) -> np.ndarray:
        """The draws of one chain after another."""
        return self.points.swapaxes(0, 1).reshape(-1, self.points.shape[-1])


def join(runs: list[Run]) -> Run:
    """Consecutive runs as one."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *runs)


def excess_over(gaussian: Gaussian, log_density: Callable[[Array], Array]) -> Excess:
    """The log of a density over the Gaussian's, in the Gaussian's standard coordinates."""
    return lambda white: log_density(gaussian.colour(white)) + jnp.square(white).sum() / 2


def _block(target: Target) -> int:
    """The number of draws that one compiled call has room for."""
    return 4 * _WINDOW if target.dimension <= DENSE_UP_TO else _WINDOW


@compiled
def _advance(
    target: Target, gaussian: Gaussian, start: State, bits: Array, angle: Array, counts: Array, *, uses_gradient: bool
) -> tuple[State, Array, Array]:
    num_steps, num_draws, repeats = counts
    excess, num_chains = excess_over(gaussian, target.log_density), len(start.position)

    def move(key: Array, state: State) -> Any:
        step_key, angle_key = jax.random.split(key)
        if not uses_gradient:
            return pcn_step(step_key, state, excess, angle)
        # A varied length keeps a trajectory from returning to where it began.
        return hamiltonian_step(
            step_key, state, excess, angle * (0.85 + 0.3 * jax.random.uniform(angle_key)), num_steps
        )

    def transition(_: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, key, totals = carry
        keys = jax.random.split(key, num_chains + 1)
        state, info = target.map(move, keys[1:], state)
        return (
            state,
            keys[0],
            totals + jnp.stack([info.accept_prob, jnp.isnan(info.log_ratio), info.log_ratio < -_DIVERGENT]),
        )

    def draw(carry: tuple[State, Array], index: Array) -> tuple[tuple[State, Array], tuple[Array, Array, Array]]:
        state, key, totals = jax.lax.fori_loop(
            0, repeats * (index < num_draws), transition, (*carry, jnp.zeros((3, num_chains)))
        )
        return (state, key), (state.position, state.excess - jnp.square(state.position).sum(-1) / 2, totals)

    (state, _), (positions, lp, totals) = jax.lax.scan(draw, (start, as_key(bits)), jnp.arange(_block(target)))
    return state, gaussian.colour(positions), jnp.concatenate([lp[:, None], totals], axis=1)


class Chains:
    """Several chains that share one fitted Gaussian and one step."""

    def __init__(
        self,
        posterior: Posterior,
        gaussian: Gaussian,
        peak: np.ndarray,
        num_chains: int,
        rng: np.random.Generator,
        most_steps: int | None = None,
    ) -> None:
        """``most_steps`` limits the gradient steps of a transition. 0 gives pCN, as None does if gradients fail."""
        self.target, self.slopes, self.rng = posterior.target, slopes_of(posterior), rng
        self.most_steps = MOST_STEPS * posterior.has_gradient if most_steps is None else most_steps
        self.repeats, self.stickiness = 1, 0.0
        self._set_angle(QUARTER_TURN / 3)
        size = self.target.dimension
        offsets = gaussian.colour(rng.standard_normal((32 if size <= LOW_DIMENSION else 4, size))) - gaussian.mean
        self.has_walls = size <= DENSE_UP_TO and bool(np.isneginf(self._values(peak + offsets / 2)).any())
        """Whether the density drops to zero near its peak, as when a parameter bounds the data."""
        self._move_to(gaussian, self.disperse(gaussian, peak, num_chains))
        if self.has_walls:
            self._fill_walls(most_steps or 0)  # gradients cannot see a wall

    def _fill_walls(self, most_steps: int) -> None:
        """Curvature says nothing of the room between walls, so refit to pCN's draws until the Gaussian settles."""
        self.most_steps, self.repeats = 0, 5 * self.target.dimension
        self._move_to(self.gaussian, self.points)
        for _ in range(30):
            for _ in range(4):
                self._set_angle(self._angle_for(self.run(10).stats["acceptance_rate"].mean()))
            before, count = self.gaussian, max(100, 20 * self.target.dimension // len(self.points))
            self._move_to(from_points(self.run(count).pooled, before), self.points)
            if self.gaussian is not before:
                change = (self.gaussian.log_volume - before.log_volume) / self.target.dimension
                self._set_angle(QUARTER_TURN / 3)
                if abs(change) < 0.1 / np.sqrt(self.target.dimension):
                    break
        self.most_steps, self.repeats = most_steps, 1
        self._set_angle(QUARTER_TURN / 3)
        self._move_to(self.gaussian, self.points)

    def _values(self, points: np.ndarray) -> np.ndarray:
        return self.slopes(points)[0] if self.most_steps and self.slopes else log_densities(self.target, points)

    def disperse(self, gaussian: Gaussian, peak: np.ndarray, num_chains: int) -> np.ndarray:
        """Wider than the Gaussian, but drawn in until the density is not absurdly low."""
        size = len(peak)
        offsets = gaussian.colour(self.rng.standard_normal((num_chains, size))) - gaussian.mean
        offsets *= 2 if size <= LOW_DIMENSION else 1
        lowest = self._values(peak[None])[0] - 10 - (3 if size <= LOW_DIMENSION else 0.6) * size
        for _ in range(40):
            too_low = ~(self._values(peak + offsets) > lowest)
            if not too_low.any():
                break
            offsets[too_low] *= 0.6
        offsets[too_low] = 0  # the peak may be in a corner
        return peak + offsets

    def _move_to(self, gaussian: Gaussian, points: np.ndarray) -> None:
        white, self.points = gaussian.whiten(points), points
        self.gaussian, self._on_device = gaussian, jax.device_put(gaussian)
        value, gradient = self.slopes(points) if self.most_steps and self.slopes else (self._values(points), None)
        excess = value + np.square(white).sum(1) / 2
        self.state = State(white, excess, None if gradient is None else gaussian.pull_back(gradient) + white)

    def _set_angle(self, angle: float) -> None:
        """As many steps of at most this angle as make a quarter turn."""
        self.num_steps = int(np.clip(np.ceil(QUARTER_TURN / angle - 0.1), 1, max(self.most_steps, 1)))
        self.angle = QUARTER_TURN / self.num_steps if self.num_steps * angle > 0.9 * QUARTER_TURN else angle

    def tighten(self) -> None:
        """Halve the step, for a posterior with corners that warm-up did not meet."""
        self.most_steps = 2 * self.num_steps
        self._set_angle(self.angle / 2)

    def _angle_for(self, acceptance: float) -> float:
        """The angle that would give the wanted acceptance, if the log ratio is normal and spreads with the angle."""
        wanted, order = (_HAMILTONIAN_ACCEPTANCE, 2) if self.most_steps else (PCN_ACCEPTANCE, 1)
        factor = (ndtri(wanted / 2) / ndtri(np.clip(acceptance, 1e-12, 0.9999) / 2)) ** (1 / order)
        return max(self.angle * min(factor if acceptance > 0.02 else factor / 2, 2.0), 1e-12)

    def run(self, num_draws: int, progress: Progress = lambda _: None) -> Run:
        """Keep one in every ``repeats`` transitions."""
        runs = []
        for start in range(0, num_draws, _block(self.target)):
            count = min(_block(self.target), num_draws - start)
            counts = np.array([self.num_steps, count, self.repeats])
            self.state, points, stats = _advance(
                self.target,
                self._on_device,
                self.state,
                key_bits(self.rng),
                float(self.angle),
                counts,
                uses_gradient=self.most_steps > 0,
            )
            lp, acceptance, undefined, diverging = np.asarray(stats)[:count].transpose(1, 0, 2)
            constant = np.ones_like(lp)
            named = {
                "lp": lp,
                "acceptance_rate": acceptance / self.repeats,
                "diverging": (diverging > 0) & (self.most_steps > 0),
                "nan_proposals": undefined.astype(int),
                "n_steps": (constant * self.num_steps * self.repeats).astype(int),
                "step_size": constant * self.angle,
            }
            runs.append(Run(np.asarray(points)[:count], named))
            self.points = runs[-1].points[-1]
            progress(count)
        return runs[0] if len(runs) == 1 else join(runs)

    def warm_up(self, num_warmup: int, progress: Progress = lambda _: None) -> None:
        """Fit the Gaussian, then the step, then the number of transitions for each draw that is kept."""
        done = 0
        for end in [*(int(share * num_warmup) for share in _REFITS), num_warmup]:
            runs, log_angles = [], []
            while done < end:
                runs.append(self.run(count := min(_WINDOW if done > _WINDOW else 5, end - done), progress))
                done += count
                by_chain = runs[-1].stats["acceptance_rate"].mean(0)
                log_angles.append(np.log(self._angle_for((3 * by_chain.mean() + by_chain.min()) / 4)))
                # The last stage averages, so that the step settles.
                self._set_angle(np.exp(np.mean(log_angles[-5 if end == num_warmup else -1 :])))
            if not runs:
                continue
            stage = join(runs)
            is_exact = self.angle == QUARTER_TURN and stage.stats["acceptance_rate"][-_WINDOW:].mean() > 0.97
            if end < num_warmup and not is_exact:
                self._refit(stage.points[len(stage.points) // 4 :].reshape(-1, self.target.dimension))
            elif end == num_warmup and len(stage.points) >= _WINDOW:
                self.stickiness = 0.0 if is_exact else stickiness(stage.points)
                wanted, most = (0.15, 8) if self.most_steps else (0.3, 8 if self.target.calls_python else 50)
                self.repeats = repeats_for(self.stickiness, wanted, most)
                if self.target.dimension <= 8 and not is_exact:  # transitions then cost less than the rest of a call
                    self.repeats = max(self.repeats, 2)
                if self.target.dimension <= 16 and self.num_steps > 2:
                    # Far from Gaussian, chains stick in tails that warm-up is too short to visit.
                    self.tighten()
                    self.repeats = max(self.repeats, 8)

    def _refit(self, points: np.ndarray) -> None:
        size = self.target.dimension
        if self.slopes is None or self.has_walls:
            return
        points = points[:: max(len(points) // (300 if size > DENSE_UP_TO else 200 + 6 * size), 1)]
        with np.errstate(all="ignore"):
            self._move_to(refine(self.gaussian, points, self.slopes(points)[1], self.rng), self.points)
