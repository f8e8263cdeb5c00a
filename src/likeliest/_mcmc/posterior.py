"""Posterior draws by whichever kernel suits the model."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from likeliest._data.checks import check_choice, check_count
from likeliest._data.foreign import is_foreign
from likeliest._jax.compiling import compiled
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._laws.binding import by_name
from likeliest._laws.running import call_by_name
from likeliest._mcmc.chains import MOST_STEPS, Chains, Run
from likeliest._mcmc.diagnostics import ConvergenceWarning, Diagnosis, diagnose
from likeliest._mcmc.gaussian import standard
from likeliest._mcmc.mixture import cross_modes, fit_mixture
from likeliest._mcmc.modes import dispersed_starts, find_modes
from likeliest._mcmc.nuts import run_nuts
from likeliest._mcmc.target import LOW_DIMENSION, Posterior, Target, in_blocks, log_densities
from likeliest._mcmc.tempering import ISLANDS, temper
from likeliest._mcmc.tree import build_tree
from likeliest._mcmc.validity import refuse_rounded, require_valid

if TYPE_CHECKING:
    from xarray import DataTree

_STEPS = {"langevin": 1, "pcn": 0}
_FAR_FROM_GAUSSIAN = 24  # gradient steps in a quarter turn
_STICKY = 0.85
_RETRIES, _MOST_WORK = 3, 512  # the latter in gradients for each draw
_NUTS_ACCEPTANCE = (0.9, 0.99)  # above NumPyro's default, since only awkward posteriors get this far
_GOOD_ESS_SHARE = 0.35
_MOST_CHAINS, _MOST_NUMBERS = 4096, 10**9


class Settings(NamedTuple):
    """How much to sample."""

    kernel: str
    num_warmup: int
    num_samples: int
    num_chains: int
    thinning: int
    progress_bar: bool


class Attempt(NamedTuple):
    """One kernel's draws."""

    kernel: str
    posterior: Posterior
    run: Run
    diagnosis: Diagnosis


def sample_posterior(
    model: Callable[..., Any],
    *data: Any,
    kernel: str = "auto",
    num_warmup: int = 500,
    num_samples: int = 1000,
    num_chains: int = 4,
    seed: Seed = 0,
    progress_bar: bool = True,
    thinning: int = 1,
    log_likelihood: bool = False,
    **named_data: Any,
) -> "DataTree":
    """Draw from the posterior of a NumPyro model.

    Parameters
    ----------
    model, *data, **named_data
        The model and its arguments, as in ``numpyro.infer.MCMC.run``. A table or mapping that is the only
        positional datum goes to the model by column name.
    kernel
        ``"pcn"`` moves about a Gaussian fitted to the posterior, and needs no gradient. ``"hmc"`` is its
        gradient form, and ``"langevin"`` that with one step. ``"nuts"`` is NumPyro's. ``"auto"`` uses ``"hmc"``
        if the Gaussian fits, ``"nuts"`` if it does not, and ``"pcn"`` if there is no gradient. It has
        ``"mixture"`` and ``"tempering"`` for separate modes, walls and sparse priors.
    num_warmup, num_samples, num_chains, thinning
        As in NumPyro: each chain keeps ``num_samples // thinning`` draws.
    seed
        An int or a JAX key.
    progress_bar
        Whether to show progress, once a run has taken a second.
    log_likelihood
        Whether to add the pointwise log likelihood, which ArviZ's ``loo`` needs.

    Returns
    -------
    xarray.DataTree
        ArviZ's groups ``posterior``, ``sample_stats`` and ``observed_data``. The attributes ``kernel``,
        ``converged``, ``r_hat`` and ``ess`` of ``posterior`` say what was used and how well it did.
        A site named ``"a/b"``, as by ``handlers.scope``, is the variable ``"a.b"``, since xarray forbids the slash.

    Warns
    -----
    ConvergenceWarning
        If R-hat, the effective sample size or divergent transitions show that the chains have not converged.

    Notes
    -----
    Each draw follows as many transitions as warm-up finds necessary to make it nearly independent of the last.

    Examples
    --------
    A N(2, 1) prior and one observation of 4 with unit noise give the posterior N(3, 1/2).

    >>> import likeliest as lk
    >>> import numpyro, numpyro.distributions as dist
    >>> def model(y):
    ...     numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(2, 1)), 1), obs=y)
    >>> draws = lk.sample_posterior(model, 4.0, progress_bar=False).posterior["mean"]
    >>> round(float(draws.mean()), 1), round(float(draws.var()), 1)
    (3.0, 0.5)
    """
    settings = read_settings(kernel, num_warmup, num_samples, num_chains, thinning, progress_bar)
    attempt = best_attempt(read_posterior(model, data, named_data), settings, np.random.default_rng(read_seed(seed)))
    if attempt.diagnosis.problems:
        warnings.warn(convergence_message(attempt), ConvergenceWarning, stacklevel=2)
    return to_datatree(attempt, log_likelihood)


def read_posterior(model: Callable[..., Any], data: tuple, named_data: dict[str, Any]) -> Posterior:
    """The model on its data, with tables' columns as arrays. A table that is given alone goes by column name."""
    require_float64()
    if not callable(model) or hasattr(model, "log_prob"):
        raise TypeError(f"model must be a NumPyro model, a function with sample sites, not {type(model).__name__}.")

    def read(most_axes: int, columns: dict[str, Any] | None = None) -> Posterior:
        def plain(value: Any) -> Any:
            if is_foreign(value):
                return np.asarray(value) if len(getattr(value, "shape", ())) <= most_axes else value
            return value.to_numpy() if hasattr(value, "to_numpy") and value.ndim <= most_axes else value

        named = {name: plain(value) for name, value in named_data.items()}
        if columns:
            return Posterior(functools.partial(call_by_name, model, columns | named))
        return Posterior(functools.partial(model, *map(plain, data), **named))

    if len(data) == 1 and (columns := by_name(model, data[0], named_data)):
        try:
            return read(1, columns)
        except (TypeError, IndexError, AttributeError):  # an only argument may be the table that has its name
            if len(columns) > 1:
                raise
    try:
        return read(most_axes=1)
    except TypeError:  # the model may use a DataFrame as a matrix, not for its columns
        if not any(hasattr(value, "columns") for value in (*data, *named_data.values())):
            raise
        return read(most_axes=2)


def read_settings(
    kernel: str, num_warmup: int, num_samples: int, num_chains: int, thinning: int, progress_bar: bool
) -> Settings:
    """Check the arguments. In the result, ``num_samples`` counts the draws that are kept."""
    check_choice("kernel", kernel, ["auto", "hmc", "langevin", "pcn", "nuts"])
    thinning = check_count("thinning", thinning)
    kept = check_count("num_samples", num_samples, least=thinning) // thinning
    num_warmup, num_chains = check_count("num_warmup", num_warmup, 0), check_count("num_chains", num_chains)
    if num_chains > _MOST_CHAINS:
        raise ValueError(f"num_chains is {num_chains:,}, and the limit is {_MOST_CHAINS:,}. Run fewer, longer chains.")
    if num_chains * (num_warmup + kept * thinning) > _MOST_NUMBERS:
        raise ValueError(
            f"num_chains * (num_warmup + num_samples) is above the limit of {_MOST_NUMBERS:,} draws. Ask for fewer."
        )
    return Settings(kernel, num_warmup, kept, num_chains, thinning, progress_bar)


def convergence_message(attempt: Attempt) -> str:
    """What went wrong, and what to try."""
    return (
        f"The chains have not converged (kernel {attempt.kernel!r}): {'; '.join(attempt.diagnosis.problems)}. "
        "Raise num_warmup and num_samples, or give the model tighter priors or another parameterisation."
    )


def best_attempt(posterior: Posterior, settings: Settings, rng: np.random.Generator) -> Attempt:
    """The first run that is good, or else the least bad."""
    size = posterior.target.dimension
    if settings.num_chains * (settings.num_warmup + settings.num_samples) * (size + 8) > _MOST_NUMBERS:
        raise ValueError(
            f"So many draws of {size:,} parameters would take more than the limit of {_MOST_NUMBERS:,} numbers. "
            "Lower num_samples, num_warmup or num_chains, or raise thinning."
        )
    require_valid(posterior)
    attempts = []
    with tqdm(
        total=settings.num_warmup + settings.num_samples, delay=1, disable=not settings.progress_bar, leave=False
    ) as bar:
        for name, sampled, run, doubts in _runs(posterior, settings, rng, bar):
            diagnosis = diagnose(run.points, run.stats["diverging"])
            attempts.append(Attempt(name, sampled, run, diagnosis._replace(problems=diagnosis.problems + doubts)))
            # So few draws cannot show a good kernel from a bad one.
            is_short = run.stats["lp"].size < 400 or settings.num_samples < 200
            wanted = 0 if name == "tempering" else _GOOD_ESS_SHARE * run.stats["lp"].size
            is_good = not diagnosis.problems and diagnosis.ess >= wanted
            if is_good or (is_short and not run.stats["diverging"].any()):
                return attempts[-1]
    return min(attempts, key=lambda attempt: (len(attempt.diagnosis.problems), -np.nan_to_num(attempt.diagnosis.ess)))


def _runs(
    posterior: Posterior, settings: Settings, rng: np.random.Generator, bar: Any
) -> Iterator[tuple[str, Posterior, Run, list[str]]]:
    """Runs by ever more cautious kernels, each with any doubt that its own draws could not reveal."""
    kernel, num_warmup, num_samples, num_chains, thinning, _ = settings
    if not posterior.has_gradient:
        if kernel not in ("auto", "pcn"):
            raise ValueError(f"kernel={kernel!r} needs the model's gradient, which JAX cannot take. Use kernel='pcn'.")
        kernel = "pcn"

    def begin(name: str) -> None:
        bar.set_description_str(name, refresh=False)
        bar.update(-bar.n)

    def crossing(doubts: list[str]) -> tuple[str, Posterior, Run, list[str]]:
        mixture, _ = fit_mixture(posterior, modes, rng)
        run = cross_modes(posterior.target, mixture, num_chains, num_samples, thinning, rng)
        return "mixture", posterior, run, doubts

    def tempering() -> Iterator[tuple[str, Posterior, Run, list[str]]]:
        if not posterior.improper and posterior.target.dimension <= LOW_DIMENSION:
            with contextlib.suppress(ValueError):  # the prior's draws cannot reach the posterior
                yield "tempering", posterior, _by_tempering(posterior, num_chains, num_samples, rng), []

    if settings.kernel == "auto" and posterior.has_mixture:  # its parts may have gaps or steps between them
        yield from tempering()
    modes = find_modes(posterior, rng)
    doubts = [
        f"the posterior has at least {len(modes.gaussians)} separate modes, "
        "and the chains may not visit each in proportion"
    ] * (len(modes.gaussians) > 1)
    if doubts and settings.kernel == "auto":
        modes = find_modes(posterior, rng, effort=4)
        yield crossing(doubts * (not modes.is_complete))

    chains = Chains(posterior, modes.gaussians[0], modes.peak, num_chains, rng, _STEPS.get(kernel, MOST_STEPS))
    if settings.kernel == "auto" and chains.has_walls and not doubts:
        yield crossing([])
    is_workable = True
    if kernel != "nuts":
        begin(name := "hmc" if kernel == "auto" else kernel)
        chains.warm_up(num_warmup, bar.update)
        chains.repeats *= thinning
        if kernel != "auto":
            yield name, posterior, chains.run(num_samples, bar.update), doubts
            return
        is_workable = chains.num_steps <= _FAR_FROM_GAUSSIAN and chains.stickiness < _STICKY
        for _ in range(_RETRIES + 1 if is_workable and not doubts else 0):
            run = chains.run(num_samples, bar.update)
            # A trajectory that blows up marks a region which the chains cannot enter.
            if run.stats["diverging"].mean() < 0.001:
                yield name, posterior, run, doubts
                chains.repeats *= 2
            else:
                chains.tighten()
            if chains.num_steps * chains.repeats > _MOST_WORK * thinning:
                break
            begin(name)
        if posterior.is_sparse(chains.gaussian.scale):  # no one step suits both the tail and the shoulder
            yield from tempering()

    def nuts(is_centred: bool, acceptance: float) -> tuple[str, Posterior, Run, list[str]]:
        begin("nuts")
        sampled, gaussian, starts = posterior, chains.gaussian, chains.points
        if is_centred:
            sampled, gaussian = posterior.as_written(), standard(starts.shape[1], 0)
            starts = dispersed_starts(sampled, num_chains, rng)
        counts = num_warmup, num_samples, thinning
        return "nuts", sampled, run_nuts(sampled.target, gaussian, starts, counts, acceptance, rng, bar.update), doubts

    # Where the data pin each group down, whitening makes a funnel, and the model is better left as it was written.
    forms = ([False, True] if is_workable else [True, False]) if posterior.hierarchical else [False]
    for acceptance in _NUTS_ACCEPTANCE:
        for is_centred in forms:
            yield nuts(is_centred, acceptance)


def _by_tempering(posterior: Posterior, num_chains: int, num_samples: int, rng: np.random.Generator) -> Run:
    """Particles that were drawn from the prior and moved to the posterior, as chains."""
    count = num_chains * num_samples
    particles = temper(posterior, None, max(1024, 2 * count // ISLANDS), rng).points
    # Their order is kept, so that relatives are neighbours and the diagnostics can see them.
    points = particles[np.arange(count) * len(particles) // count]
    lp = log_densities(posterior.target, points).reshape(num_chains, -1).T
    stats = {"lp": lp, "diverging": np.zeros_like(lp, bool)}
    return Run(points.reshape(num_chains, num_samples, -1).swapaxes(0, 1), stats)


@compiled
def _groups(target: Target, points: jax.Array, *, with_likelihood: bool) -> tuple[dict, dict, dict, dict]:
    found = target.map(target.evaluate, points)
    # The data are the same at every point; one copy is kept, with an axis that lets blocks be joined.
    observed = {name: value[:1] for name, value in found.observed.items()}
    return found.values, found.pointwise if with_likelihood else {}, observed, found.is_rounded


def to_datatree(attempt: Attempt, log_likelihood: bool, data: dict[str, np.ndarray] | None = None) -> "DataTree":
    """The draws in the model's own terms, for ArviZ. ``data`` are observations that the model holds as a factor."""
    posterior, (points, stats), (r_hat, ess, problems) = attempt.posterior, attempt.run, attempt.diagnosis
    draws, chains, size = points.shape
    values, pointwise, observed, is_rounded = in_blocks(
        _groups, posterior.target, points.reshape(-1, size), 200, with_likelihood=log_likelihood
    )
    refuse_rounded(is_rounded)

    def by_chain(group: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: value.reshape(draws, chains, *value.shape[1:]).swapaxes(0, 1) for name, value in group.items()}

    groups = {
        "posterior": by_chain(values),
        "sample_stats": {name: value.T for name, value in stats.items()},
        "observed_data": {name: value[0] for name, value in observed.items()} | (data or {}),
        "log_likelihood": by_chain(pointwise),
    }
    tree = build_tree(groups, posterior.dims)
    tree["posterior"].attrs |= {
        "inference_library": "likeliest",
        "kernel": attempt.kernel,
        "converged": int(not problems),
        "r_hat": r_hat,
        "ess": ess,
    }
    return tree
