"""`lk.Classifier` against scikit-learn's discriminant analyses, on a million points in 10 dimensions.

Both sides check their input and return labels. The laws are those that scikit-learn fitted, so the answers agree.
"""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from timing import compare, heading

import likeliest as lk

POINTS, DIMENSION = 10**6, 10


def race(kind, labels, as_table=False, calls=("predict", "predict_proba")):
    rng, count = np.random.default_rng(0), len(labels)
    classes = rng.integers(count, size=POINTS)
    x = rng.normal(size=(POINTS, DIMENSION)) @ rng.normal(size=(DIMENSION, DIMENSION))
    x = x * (1 + classes[:, None] / 10) + rng.normal(size=(count, DIMENSION))[classes] / 3
    x = pd.DataFrame(x).add_prefix("x") if as_table else x
    model = LinearDiscriminantAnalysis if kind == "linear" else QuadraticDiscriminantAnalysis
    peer = model(store_covariance=True, **({"solver": "lsqr"} if kind == "linear" else {}))
    peer.fit(x[:20_000], np.array(labels)[classes[:20_000]])
    covariances = np.broadcast_to(peer.covariance_, (count, DIMENSION, DIMENSION))
    ours = lk.Classifier(dict(zip(labels, map(dist.MultivariateNormal, peer.means_, covariances))), peer.priors_)
    assert (ours.predict(x) == peer.predict(x)).all()
    for call in calls:
        work = f"{call}, {kind}, {count} populations" + ", DataFrame" * as_table + ", named" * (labels[0] != 0)
        own, other = getattr(ours, call), getattr(peer, call)
        compare(work, lambda own=own: own(x), lambda other=other: other(x), 2 if call == "predict" else None)


if __name__ == "__main__":
    heading("Classifying a million points in 10 dimensions, against scikit-learn")
    for kind in ("linear", "quadratic"):
        race(kind, [0, 1])
        race(kind, [0, 1, 2, 3, 4])
        race(kind, ["adelie", "gentoo"], calls=["predict"])
        race(kind, [0, 1], as_table=True, calls=["predict"])
