"""Hold a prior to a survey's own clustering.

Real forests differ from the fitted one by tens of percent, and simulated ones by more. Two numbers
absorb most of that: the amplitude of the 3D power, and the power that belongs to single sightlines.
Both come from the steps between neighbouring stretches of a sightline, which no offset can change.
"""

from dataclasses import dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.prior import ForestSpectrum, finest_ring, mesh_step
from lyamap.tomography.solvers import Noise

AMPLITUDE_SCATTER, SIGHTLINE_SCATTER = 0.35, 1.0  # between forests, before any data are seen
AMPLITUDES = (0.25, 4.0)
SHORTEST, LONGEST = 4.0, 16.0  # Mpc/h, of a stretch
FULLNESS = 0.7  # the share of the usual number of pixels that a stretch must have
REACH = 2.0  # spacings, out to which sightlines are paired
PIXEL_VARIANCE = 0.05  # added to the noise in the weights, so that the best pixels do not rule
MOST_PIXELS, MOST_PAIRS = 2_000_000, 5_000_000
K = np.linspace(0.02, 4, 200)  # h/Mpc


@dataclass(frozen=True, eq=False)
class Steps:
    """The `change` of the mean delta from each stretch of `length` Mpc/h to the next.

    Each step has a `noise` variance, a sightline, and a `place`, whose depth counts stretches.
    """

    length: float
    change: FloatArray
    noise: FloatArray
    line: IntArray
    place: FloatArray

    @classmethod
    def of(cls, sightlines: Sightlines) -> Steps:
        """The steps of a survey, or of as many of its sightlines as are needed."""
        length = float(np.clip(2 * sightlines.spacing, SHORTEST, LONGEST))
        length = max(length, 3 * sightlines.pixel_length)
        x = sightlines.ends[:, 0, 0]
        share = min(MOST_PIXELS / len(sightlines.delta), 1)
        used = (x <= np.quantile(x, share))[sightlines.line]
        position, sigma = sightlines.position[used], sightlines.sigma[used].astype(float)
        layers = int(sightlines.box_size[2] / length) + 3
        key = sightlines.line[used] * layers + (position[:, 2] / length).astype(int)
        keys, index, count = np.unique(key, return_inverse=True, return_counts=True)
        weight = 1 / (sigma**2 + PIXEL_VARIANCE)
        weight /= np.bincount(index, weight)[index]
        mean: FloatArray = np.bincount(index, weight * _projected(sightlines)[used]).astype(float)
        noise: FloatArray = np.bincount(index, (weight * sigma) ** 2).astype(float)
        across = [np.bincount(index, weight * position[:, axis]) for axis in (0, 1)]
        is_full = count >= FULLNESS * np.median(count)
        first = np.flatnonzero((np.diff(keys) == 1) & is_full[:-1] & is_full[1:])
        line, layer = np.divmod(keys[first], layers)
        place = np.column_stack([across[0][first], across[1][first], layer])
        change = mean[first + 1] - mean[first]
        return cls(length, change, noise[first] + noise[first + 1], line, place)

    def window(self, resolution_sigma: float) -> FloatArray:
        """What each of the wavenumbers `K` adds to a step's variance, for a 1D power of 1 Mpc/h."""
        phase = K * self.length / 2
        gain = 2 * np.sin(phase) ** 2 / phase * np.exp(-0.5 * (K * resolution_sigma) ** 2)
        return gain**2 * (K[1] - K[0]) / np.pi

    def pairs(self, reach: float) -> tuple[IntArray, IntArray, FloatArray]:
        """The steps at one depth on sightlines up to `reach` Mpc/h apart, and those distances."""
        from scipy.spatial import KDTree

        tree = KDTree(self.place * (1, 1, 2 * reach))
        while tree.count_neighbors(tree, reach) > 2 * MOST_PAIRS + tree.n and reach > 1e-3:
            reach /= 2
        first, second = tree.query_pairs(reach, output_type="ndarray").T
        return first, second, np.linalg.norm(self.place[first] - self.place[second], axis=1)


def _projected(sightlines: Sightlines) -> FloatArray:
    """The deltas without any slopes that a continuum fit is said to have removed."""
    if sightlines.continuum_modes < 2:
        return sightlines.delta
    sigma = np.sqrt(sightlines.sigma**2 + PIXEL_VARIANCE)
    return Noise(sightlines, sigma).whiten(sightlines.delta) * sigma


def fitted_spectrum(
    spectrum: ForestSpectrum, sightlines: Sightlines, amplitude: bool = True
) -> ForestSpectrum:
    """The spectrum with the survey's `sightline_power` and, if asked, its `amplitude`."""
    from scipy.special import j0

    steps = Steps.of(sightlines)
    if len(steps.change) < 2:
        return spectrum
    window = steps.window(sightlines.resolution_sigma)
    step = mesh_step(sightlines)
    k_perp = np.geomspace(1e-3, finest_ring(step), 300)
    # The covariance of two steps is a sum over rings of transverse wavenumber.
    rings = spectrum(k_perp[:, None], K) @ window
    rings *= k_perp**2 * np.log(k_perp[1] / k_perp[0]) / (2 * np.pi)
    unshared = replace(spectrum, sightline_power=1).unshared_power(step, K) @ window
    variance = steps.noise + rings.sum() + unshared

    ratio = 1.0
    if amplitude:
        first, second, apart = steps.pairs(REACH * sightlines.spacing)
        table = np.linspace(0, REACH * sightlines.spacing, 64)
        expected = np.interp(apart, table, j0(k_perp * table[:, None]) @ rings)
        weight = expected / (variance[first] * variance[second])
        excess = steps.change[first] * steps.change[second] - expected
        # Pairs that share a step are not independent.
        overlap = 1 + 4 * np.sum(weight * expected) / len(variance)
        information = np.sum(weight * expected) + overlap / AMPLITUDE_SCATTER**2
        ratio = float(np.clip(1 + np.sum(weight * excess) / information, *AMPLITUDES))

    weight = unshared / variance**2 / 2
    excess = steps.change**2 - steps.noise - ratio * rings.sum() - unshared
    information = np.sum(weight) * unshared + 1 / SIGHTLINE_SCATTER**2
    power = max(1 + float(np.sum(weight * excess) / information), 0.0)
    return replace(spectrum, amplitude=spectrum.amplitude * ratio, sightline_power=power)
