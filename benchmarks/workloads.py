"""Posteriors to time samplers on. Each builder returns a NumPyro model without arguments.

In the first three, `u` is white noise that is coloured into a function, so a higher dimension is only a finer mesh.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


def white_noise(*shape):
    return numpyro.sample("u", dist.Normal(np.zeros(shape)).to_event(len(shape)))


def cosines(places, dim):
    """Basis functions at some places in (0, 1), with amplitudes that fall as 1 / k."""
    k = 1 + np.arange(dim)
    return 2**0.5 / k * np.cos(np.pi * places[:, None] * k)


def deconvolution(dim=1024, seed=0):
    """Forty noisy readings of a blurred function. The attributes give the problem as a linear model."""
    rng, noise = np.random.default_rng(seed), 0.05
    blur = cosines(np.linspace(0.02, 0.98, 40), dim) * np.exp(-0.0018 * (1 + np.arange(dim)) ** 2)
    readings = blur[:, :32] @ rng.normal(size=32) + rng.normal(0, noise, 40)

    def model():
        numpyro.sample("y", dist.Normal(jnp.dot(blur, white_noise(dim)), noise), obs=readings)

    model.matrix, model.readings, model.noise = blur, readings, noise
    return model


def groundwater(dim=256, seed=0):
    """Pressures at 15 wells along an aquifer of 256 cells, whose log permeability is unknown."""
    rng, field = np.random.default_rng(seed), cosines(np.arange(0.5, 256) / 256, dim)

    def pressures(u):
        drops = jnp.exp(-jnp.dot(field, u)).cumsum()
        return drops[15:-1:16] / drops[-1]

    readings = pressures(np.pad(rng.normal(0, 0.7, 32), (0, dim - 32))) + rng.normal(0, 0.01, 15)

    def model():
        numpyro.sample("y", dist.Normal(pressures(white_noise(dim)), 0.01), obs=readings)

    return model


def cox_process(side=32, seed=0):
    """Event counts on a square grid, with a Gaussian field as the log intensity."""
    rng, waves = np.random.default_rng(seed), np.fft.fftfreq(side) * side
    amplitude = 1.2 * side / (4 + waves[:, None] ** 2 + waves[: side // 2 + 1] ** 2)

    def intensity(u):
        return 200 / side**2 * jnp.exp(jnp.fft.irfft2(amplitude * jnp.fft.rfft2(u), (side, side)))

    counts = rng.poisson(intensity(rng.normal(size=(side, side))))

    def model():
        numpyro.sample("counts", dist.Poisson(intensity(white_noise(side, side))), obs=counts)

    return model


def logistic(dim=25, rows=1000, seed=0):
    """Binary outcomes of predictors that share a common factor."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(rows, dim)) + rng.normal(0, 0.8, (rows, 1))
    outcomes = rng.logistic(design @ rng.normal(0, 0.4, dim)) > 0

    def model():
        slopes = numpyro.sample("beta", dist.Normal(np.zeros(dim), 2.5).to_event(1))
        numpyro.sample("y", dist.Bernoulli(logits=jnp.dot(design, slopes)), obs=outcomes)

    return model


def location_scale(rows=200, seed=0):
    """A Student t with all three parameters unknown."""
    values = 3 + 2 * np.random.default_rng(seed).standard_t(5, rows)

    def model():
        priors = {"loc": dist.Normal(0, 10), "scale": dist.HalfNormal(5), "df": dist.Gamma(2, 0.1)}
        numpyro.sample(
            "x", dist.StudentT(**{name: numpyro.sample(name, law) for name, law in priors.items()}), obs=values
        )

    return model
