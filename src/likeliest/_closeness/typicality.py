"""Whether a distance is one that a sample from the hypothesis itself would have."""

import numpy as np

from likeliest._closeness.distances import Criterion, Distances
from likeliest._closeness.space import Space
from likeliest._laws.protocol import Law
from likeliest._selection.typicality import Typicality, two_sided

_REPLICATES = 1000
_SIZES = np.array([1, 2, 3, 4, 6, 10, 20, 48, 128])


def typicality_of_distances(
    space: Space, criterion: Criterion, found: Distances, entropy: tuple[int, ...]
) -> Typicality:
    """Each sample's pivot among those of simulated samples that are no larger."""
    if space.why_no_draws:
        return Typicality.unknown(len(found.value), space.why_no_draws)
    rng, result = np.random.default_rng([4, *entropy]), np.zeros((3, len(found.value)))
    sizes = _SIZES[_SIZES.searchsorted(found.size, "right") - 1]
    for size in np.unique(sizes).tolist():
        null = criterion(list(space.draw_samples(_REPLICATES, size, rng)), entropy)
        noise = rng.standard_normal(_REPLICATES)
        for index in np.flatnonzero((sizes == size) & np.isfinite(found.value)):
            pivots = null.pivot + found.pivot_noise[index] * noise
            if not isinstance(space.hypothesis, Law):
                # What is due to a sample's own parameters does not shrink as it grows, so the pivot takes it up.
                pivots = pivots + np.maximum(null.pivot - np.median(null.pivot), 0) * (
                    (found.size[index] / size) ** criterion.rate - 1
                )
            result[:, index] = np.ravel(two_sided(-pivots[:, None], -found.pivot[index : index + 1]))
    return Typicality(result[0], result[1], result[2] > 0)
