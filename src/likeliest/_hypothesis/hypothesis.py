"""A hypothesis that is known only up to its parameters."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.infer import MCMC

from likeliest._data.checks import check_choice, check_count
from likeliest._data.foreign import familiar
from likeliest._data.rows import MOST_REPEATED, Columns, join, length, repeated
from likeliest._data.samples import is_table
from likeliest._hypothesis.belief import Belief
from likeliest._hypothesis.joint import Prior
from likeliest._hypothesis.pool import Pool, log_predictive
from likeliest._hypothesis.reading import as_belief, as_sample, check_is_law, read_and_bind, read_law
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._laws.binding import UNBOUND, Binding
from likeliest._laws.evaluate import row_width, score_rows
from likeliest._laws.family import Family
from likeliest._laws.law import Law
from likeliest._laws.running import arguments, model_name
from likeliest._mcmc.diagnostics import ConvergenceWarning, diagnose
from likeliest._mcmc.posterior import best_attempt, convergence_message, read_settings, to_datatree
from likeliest._mcmc.tree import build_tree, draws_by_site

_MOST_NUMBERS = 10**9


class Hypothesis(Belief):
    """A NumPyro model with a prior or a posterior on its parameters. It is accepted wherever a law is.

    Parameters
    ----------
    model
        A NumPyro model whose arguments are the data.
    posterior
        Draws that you already have: a finished ``MCMC`` object, an ArviZ DataTree, or a dict of arrays with
        draws on the first axis, such as an SVI guide's samples. Without them the parameters have their prior.
    example
        A sample that shows the shape of an observation, and whose covariates are resampled in simulations.

    Attributes
    ----------
    posterior
        An ArviZ DataTree, or None for a prior.

    Examples
    --------
    Learn a failure rate from four lifetimes, then ask which batch looks like them.

    >>> import likeliest as lk
    >>> import numpyro, numpyro.distributions as dist
    >>> def lifetime(x=None):
    ...     numpyro.sample("x", dist.Exponential(numpyro.sample("rate", dist.Gamma(2.0, 1.0))), obs=x)
    >>> fitted = lk.Hypothesis(lifetime).fit([0.4, 2.5, 1.1, 3.0])
    >>> lk.assign({"A": [9.0, 14.2, 6.1], "B": [1.2, 0.3, 2.2]}, fitted).best
    'B'
    """

    def __init__(self, model: Any, posterior: Any = None, example: Any = None) -> None:
        require_float64()
        check_is_law(model, "model")
        model = as_belief(model).model
        if posterior is not None and isinstance(model, dist.Distribution):
            raise ValueError("A distribution has no parameters to take posterior draws of. Pass a model with priors.")
        tree, draws, problems = (None, None, ()) if posterior is None else _read_posterior(posterior)
        rows, order, binding = None, list[Any](), UNBOUND
        if example is not None:
            rows, order, _, binding = _read_reference(Belief(model, draws), example, "Example", omit=True)
        super().__init__(model, draws, rows, False, order, problems, tree, binding)

    @classmethod
    def of_fit(
        cls,
        model: Any,
        draws: Any,
        reference: Columns,
        order: Any = (),
        problems: Any = (),
        tree: Any = None,
        binding: Binding = UNBOUND,
    ) -> "Hypothesis":
        """From draws that are known to be the posterior given ``reference``.

        :meta private:
        """
        fitted = cls.__new__(cls)
        Belief.__init__(
            fitted, model, draws, reference, True, order, problems, tree or _read_posterior(draws)[0], binding
        )
        return fitted

    def __repr__(self) -> str:
        if isinstance(self.model, dist.Distribution):
            return f"Hypothesis({type(self.model).__name__})"
        state = "prior" if self.draws is None else f"{length(self.draws):,} posterior draws"
        return " ".join([f"Hypothesis({model_name(self.model)}, {state})", *self.caveats])

    def fit(
        self,
        reference: Any,
        seed: Seed = 0,
        *,
        nan_policy: str = "raise",
        weights: Hashable = None,
        kernel: str = "auto",
        num_warmup: int = 500,
        num_samples: int = 1000,
        num_chains: int = 4,
        progress_bar: bool = True,
    ) -> "Hypothesis":
        """A new hypothesis whose parameters have their posterior given ``reference``, which is one sample.

        ``weights`` names a column of counts, and the result is that of the table with its rows repeated.
        The other arguments are those of :func:`sample_posterior`. Fitting a fitted hypothesis adds to its reference.
        """
        check_choice("nan_policy", nan_policy, ("raise", "omit"))
        settings = read_settings(kernel, num_warmup, num_samples, num_chains, 1, progress_bar)
        rows, order, law, binding = _read_reference(self, reference, "Reference", nan_policy == "omit", weights)
        family = require_fittable(law)
        rows = join([family.reference, rows]) if family.reference else rows
        if family.reading.sizing:  # rows that were left out, or are only an example, have no say in the levels
            family = Belief(self.model).read([rows], ["Reference"], binding).model
        attempt = best_attempt(
            Prior(family, rows).given(rows, is_reference=True), settings, np.random.default_rng(read_seed(seed))
        )
        if attempt.diagnosis.problems:
            warnings.warn(convergence_message(attempt), ConvergenceWarning, stacklevel=2)
        tree = to_datatree(attempt, False, {name: rows[name] for name in rows if name not in law.covariates})
        draws, problems = draws_by_site(tree["posterior"]), tuple(attempt.diagnosis.problems)
        return self.of_fit(self.model, draws, rows, self.column_order or order, problems, tree, binding)

    def log_prob(self, x: Any, seed: Seed = 0) -> np.ndarray:
        """The predictive log density of each observation in the sample ``x``.

        Its Monte Carlo error is brought down to about 0.003 where that is possible; above 0.05 a warning gives it.
        """
        x = familiar(x)
        is_one_number = not is_table(x) and np.ndim(x) == 0
        rows, law, _ = _read_one(self, [x] if is_one_number else x, "Sample")
        if not law.require_density().parameters:
            values = score_rows(law.log_density, rows)
        else:
            values, errors = log_predictive(Pool(law, np.random.default_rng(read_seed(seed))), rows)
            warn_if_rough(errors, stacklevel=2)
        if np.isnan(values).any():
            raise ValueError(
                f"The density is undefined (NaN) in row {np.isnan(values).argmax()}. Check that row's covariates, that "
                "no index is out of range, and that any posterior draws are valid parameters."
            )
        return values[0] if is_one_number else values

    def sample(self, n: int, seed: Seed = 0, shared: bool = True) -> Any:
        """``n`` observations, with one draw of the parameters for them all or, if not ``shared``, one for each.

        The result is an array if the model has one column of data, and otherwise a table. Covariates are
        resampled from the example or the reference.
        """
        require_float64()
        n, rng, law = check_count("n", n), np.random.default_rng(read_seed(seed)), read_law(self)
        if n * row_width(law.columns) > _MOST_NUMBERS:
            raise ValueError(f"A sample can hold at most {_MOST_NUMBERS:,} numbers. Draw {n:,} rows in parts.")
        rows = law.draw(1, n, rng, law.draw_parameters(1, rng) if shared else None).columns
        if any(np.isnan(column).any() for column in rows.values()):
            raise ValueError("A draw is NaN. Check the law's parameters, and that no index is out of range.")
        levels = self.binding.levels
        return as_sample(rows | {name: levels[name].to_numpy()[rows[name].astype(int)] for name in levels})


def require_fittable(law: Law) -> Family:
    """The law's family, if it can be fitted to further rows."""
    if not law.require_density().parameters:
        raise ValueError(
            "The hypothesis has no parameters to fit. Give a model a site with a prior, or use it as it is."
        )
    if not law.model.has_known_density:
        raise ValueError("A hypothesis made from your own draws cannot be fitted further. Fit Hypothesis(model).")
    return law.model


def _read_one(
    belief: Belief, sample: Any, name: str, omit: bool | None = None, weights: Hashable = None
) -> tuple[Columns, Law, Binding]:
    require_float64()
    (rows,), law, binding = read_and_bind([sample], [name], belief, (), omit, weights, keeps_scale=True)
    rows = rows.checked()
    columns = rows.columns if rows.weights is None else repeated(rows.columns, rows.weights)
    if columns is None:
        raise ValueError(
            f"{name} needs whole counts in {weights!r} that add up to at most {MOST_REPEATED:,}. For others, make the "
            f"column an argument of the model, and observe under numpyro.handlers.scale(scale={weights})."
        )
    rows.require_some(length(columns))
    return columns, law, binding


def _read_reference(
    belief: Belief, sample: Any, name: str, omit: bool, weights: Hashable = None
) -> tuple[Columns, list[Any], Law, Binding]:
    """A copy of the rows, the order of the columns if they make up one vector, the law and the binding."""
    rows, law, binding = _read_one(belief, sample := familiar(sample), name, omit, weights)
    is_vector = is_table(sample) and not any(column in sample for column in arguments(binding.of(belief.model)))
    order = [column for column in sample if column not in (weights, *binding.settings)] if is_vector else []
    return {key: column.copy() for key, column in rows.items()}, order, law, binding


def warn_if_rough(errors: np.ndarray, stacklevel: int) -> None:
    """Give the largest error of :func:`log_predictive` if it is large; ``stacklevel`` is counted from the caller."""
    if errors.max() > 0.05:
        message = f"The predictive log density has a Monte Carlo error of up to {errors.max():.2g}."
        warnings.warn(f"{message} Use more posterior draws, or tighter priors.", ConvergenceWarning, stacklevel + 1)


def _read_posterior(posterior: Any) -> tuple[Any, dict[str, np.ndarray], tuple[str, ...]]:
    """The draws as a DataTree and as flat arrays, and what is wrong with them if they came as chains."""
    import xarray

    is_chains = True
    if isinstance(posterior, MCMC):
        if posterior.last_state is None:
            raise ValueError("The MCMC object has no draws yet. Call its run method first.")
        flags = {k: v for k, v in posterior.get_extra_fields(group_by_chain=True).items() if k == "diverging"}
        tree = build_tree(
            jax.device_get({"posterior": posterior.get_samples(group_by_chain=True), "sample_stats": flags})
        )
    elif isinstance(posterior, xarray.DataTree | xarray.Dataset):
        tree = (
            posterior
            if "posterior" in getattr(posterior, "children", ())
            else xarray.DataTree.from_dict({"posterior": posterior})
        )
        if not {"chain", "draw"} <= set(tree["posterior"].dims):
            raise ValueError("The DataTree needs a posterior group with the dimensions 'chain' and 'draw'.")
    elif isinstance(posterior, Mapping) and posterior:
        draws = {name: np.array(values, ndmin=1) for name, values in posterior.items()}
        if len({len(values) for values in draws.values()}) > 1:
            counts = {name: len(values) for name, values in draws.items()}
            raise ValueError(
                f"The sites have different numbers of posterior draws: {counts}. Put draws on the first axis."
            )
        tree, is_chains = build_tree({"posterior": {name: values[None] for name, values in draws.items()}}), False
    else:
        raise TypeError(f"posterior must be an MCMC object, a DataTree or a dict of draws, not {posterior!r:.60}.")
    draws, group = draws_by_site(tree["posterior"]), tree["posterior"]
    if not is_chains:
        return tree, draws, ()
    if "converged" in group.attrs and not group.attrs["converged"]:
        return tree, draws, ("the sampler said so",)
    points = np.hstack([values.reshape(len(values), -1) for values in draws.values()]).astype(float)
    points = points[:, np.ptp(points, axis=0) > 0].reshape(group.sizes["chain"], group.sizes["draw"], -1).swapaxes(0, 1)
    has_flags = "sample_stats" in tree.children and "diverging" in tree["sample_stats"]
    diverging = tree["sample_stats"]["diverging"].to_numpy() if has_flags else np.zeros(1, bool)
    return tree, draws, tuple(diagnose(points, diverging).problems) if points.size else ("the draws never move",)
