"""Learn Hydro-BAM's isotropic kernel, shell by shell."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray
from lyamap.numerics.filters import CompactFilter
from lyamap.stats.power import Wedges
from lyamap.stats.response import monopole_error

MOST_ITERATIONS = 40
PATIENCE, LEAST_GAIN = 3, 0.02  # stop after this many iterations that each cut the best error by less than this
LARGEST_GAIN = 4.0


def accepted(old: FloatArray, new: FloatArray, truth: Wedges, rng: np.random.Generator) -> NDArray[np.bool_]:
    """The paper's rule: keep a shell's update with probability min(1, exp(-(chi2_new - chi2_old) / 2))."""
    variance = 2 * truth.power**2 / truth.modes
    change = ((truth.power - new) ** 2 - (truth.power - old) ** 2) / variance
    return rng.random(len(change)) < np.exp(-np.maximum(change, 0) / 2)


def learn_kernel(
    mock_power: Callable[[CompactFilter], Wedges], truth: Wedges, rng: np.random.Generator
) -> tuple[CompactFilter, FloatArray]:
    """The kernel for which `mock_power(kernel)` comes nearest to the truth, and each iteration's monopole error."""

    def kernel(gains: FloatArray) -> CompactFilter:
        return CompactFilter.of(lambda k, mu: np.interp(k, truth.k, gains))

    gains, stride = np.ones(len(truth.k)), np.full(len(truth.k), 0.5)
    power, proposal, best, errors, stalled = truth.power, gains, gains, list[float](), 0
    while stalled < PATIENCE and len(errors) < MOST_ITERATIONS:
        found = mock_power(kernel(proposal))
        error, least = monopole_error(found, truth), min(errors, default=np.inf)
        best, stalled = proposal if error < least else best, 0 if error < (1 - LEAST_GAIN) * least else stalled + 1
        keep = accepted(power, found.power, truth, rng) if errors else True
        errors.append(error)
        gains, power = np.where(keep, proposal, gains), np.where(keep, found.power, power)
        stride = np.where(keep, stride, stride / 2)  # or a rejected shell would be offered the same update again
        proposal = gains * (truth.power / power) ** stride
        # Binning by rank ignores the kernel's overall scale, so that is fixed on the largest scale.
        gains, proposal = gains / proposal[0], np.clip(proposal / proposal[0], 1 / LARGEST_GAIN, LARGEST_GAIN)
    return kernel(best), np.array(errors)
