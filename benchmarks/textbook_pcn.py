"""Steps a second of `lk.PCN(model, delta=...)` under NumPyro's `MCMC`, against CUQIpy's pCN.

CUQIpy needs its own environment: pass the path of a Python that has `cuqipy` installed.
"""

import subprocess
import sys
import tempfile

import jax
import numpy as np
import workloads
from numpyro.infer import MCMC
from timing import seconds

import likeliest as lk

DELTA, STEPS = 1e-4, 200_000
PEER = """
import sys, time, cuqi, numpy as np
problem = np.load(sys.argv[1])
u = cuqi.distribution.Gaussian(np.zeros(problem["matrix"].shape[1]), 1.0, name="u")
y = cuqi.distribution.Gaussian(cuqi.model.LinearModel(problem["matrix"]) @ u, 0.05**2, name="y")
posterior = cuqi.distribution.JointDistribution(u, y)(y=problem["readings"])
sampler = cuqi.sampler.PCN(posterior, scale=(2 * float(sys.argv[2])) ** 0.5)
start = time.perf_counter()
sampler.sample(3000)
print(3000 / (time.perf_counter() - start))
"""


def main(peer_python):
    print("\n### Textbook pCN, steps a second\n")
    print(
        "| dimensions | `MCMC.run`, which compiles each time | compiled | CUQIpy | ratios | target |"
        "\n|---|---|---|---|---|---|"
    )
    for dim, target in [(64, 100), (1024, 20)]:
        model = workloads.deconvolution(dim)
        mcmc = MCMC(lk.PCN(model, DELTA), num_warmup=0, num_samples=STEPS, thinning=100, progress_bar=False)

        def whole_run(mcmc=mcmc):
            mcmc.run(jax.random.key(0))
            return jax.block_until_ready(mcmc.get_samples())

        def steps(state, mcmc=mcmc):
            return jax.lax.fori_loop(0, STEPS, lambda _, state: mcmc.sampler.sample(state, (), {}), state)

        whole = STEPS / seconds(whole_run)
        loop = jax.jit(steps).lower(mcmc.last_state).compile()
        compiled = STEPS / seconds(lambda loop=loop, mcmc=mcmc: jax.block_until_ready(loop(mcmc.last_state)))
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, matrix=model.matrix, readings=model.readings)
            output = subprocess.run([peer_python, "-c", PEER, file.name, str(DELTA)], capture_output=True, check=True)
        peer = float(output.stdout.split()[-1])
        print(
            f"| {dim:,} | {whole:,.0f} | {compiled:,.0f} | {peer:,.0f} | "
            f"{whole / peer:.0f}x, {compiled / peer:.0f}x | {target}x |"
        )


if __name__ == "__main__":
    main(sys.argv[1])
