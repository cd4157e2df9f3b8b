"""A model's parts at a redshift between two at which they were fitted."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.fields import FLUX, standard_kind
from lyamap.mock.bias import BiasStep
from lyamap.mock.calibration import Calibration, stretch, stretch_for
from lyamap.mock.conditional import Conditional
from lyamap.mock.network import Network
from lyamap.mock.transfer import RANKS, FinalTransfer, MonotoneMap
from lyamap.stats.response import Response

QUANTILES = 128  # in each bin of a blended table
TINY = 1e-30
SHARES = np.gradient(RANKS)  # of the cells, for which each quantile stands
NUMERIC = (float, np.floating, np.ndarray)


class Weights(NamedTuple):
    """How far a redshift lies from one fit to the next, from 0 to 1.

    The `matter` grows with the scale factor. The logarithm of the optical `depth` is taken to be
    linear in redshift.
    """

    matter: float
    depth: float


def at_redshift[Part](parts: Sequence[Part], redshifts: Sequence[float], redshift: float) -> Part:
    """Interpolate between parts that are in order of redshift. The ends are held."""
    place = float(np.interp(redshift, redshifts, range(len(parts))))
    if abs(place - round(place)) < 1e-4:
        return parts[round(place)]
    lower = int(place)
    matter = (place - lower) * (1 + redshifts[lower + 1]) / (1 + redshift)
    return _blend(parts[lower], parts[lower + 1], Weights(matter, place - lower))


def _blend(first: Any, second: Any, weights: Weights) -> Any:
    """Numbers are blended, and whatever else differs is taken from the nearer of the two."""
    if isinstance(first, Network):  # all of a model's redshifts share its networks
        return first
    if isinstance(first, BiasStep):
        return _blend_step(first, second, weights)
    if isinstance(first, Calibration):
        return _blend_calibration(first, second, weights)
    if dataclasses.is_dataclass(first) and type(first) is type(second):
        return _blend_fields(first, second, weights)
    if isinstance(first, tuple) and len(first) == len(second):
        return tuple(_blend(a, b, weights) for a, b in zip(first, second, strict=True))
    is_numeric = isinstance(first, NUMERIC) and isinstance(second, NUMERIC)
    if is_numeric and np.shape(first) == np.shape(second):
        return first + weights.matter * (second - first)
    return first if weights.matter < 0.5 else second


def _blend_fields(first: Any, second: Any, weights: Weights, **done: Any) -> Any:
    """Blend two dataclasses field by field, but for the fields that are `done`."""
    names = [field.name for field in dataclasses.fields(first) if field.name not in done]
    values = {name: _blend(getattr(first, name), getattr(second, name), weights) for name in names}
    return dataclasses.replace(first, **values, **done)


def _blend_step(first: BiasStep, second: BiasStep, weights: Weights) -> BiasStep:
    is_flux = standard_kind(first.target) is FLUX
    tables = first.conditional, second.conditional
    if is_flux:
        values = _blend_flux(_quantiles(tables[0]), _quantiles(tables[1]), weights.depth)
    else:
        values = _blend_logarithm(_quantiles(tables[0]), _quantiles(tables[1]), weights.matter)
    starts = np.arange(0, values.size, QUANTILES, dtype=np.int32)
    edges = _blend(tables[0].edges, tables[1].edges, weights)
    conditional = Conditional(edges, starts, np.full_like(starts, QUANTILES), values.ravel())

    transfer = _blend_transfer(first.final_transfer, second.final_transfer, weights, is_flux)
    correlation = _blend(first.correlation, second.correlation, weights)
    if correlation:
        correlation = correlation.with_unit_variance()
    done = {"conditional": conditional, "final_transfer": transfer, "correlation": correlation}
    return _blend_fields(first, second, weights, **done)


def _blend_transfer(
    first: FinalTransfer, second: FinalTransfer, weights: Weights, is_flux: bool
) -> FinalTransfer:
    if is_flux and first.quantiles is not None and second.quantiles is not None:
        gains = [one.transfer.gain[0, 0, 0] for one in (first, second)]
        ends = first.quantiles, second.quantiles
        quantiles = _blend_flux_map(ends, gains, _blend(gains[0], gains[1], weights), weights.depth)
        pdf_map = MonotoneMap.between(*quantiles)
    else:  # the map nearly undoes the step's logarithm, and so must the blended one
        table = _blend_logarithm(first.pdf_map.table, second.pdf_map.table, weights.matter)
        pdf_map = _blend_fields(first.pdf_map, second.pdf_map, weights, table=table)
    return _blend_fields(first, second, weights, pdf_map=pdf_map)


def _blend_calibration(first: Calibration, second: Calibration, weights: Weights) -> Calibration:
    step = _blend_fields(first, second, weights)
    *gains, gain = (Response(one.transfer).filter().gain[0, 0, 0] for one in (first, second, step))
    ends = [np.array([one.mixed, one.final]) for one in (first, second)]
    mixed, final = _blend_flux_map(ends, gains, gain, weights.depth)
    return dataclasses.replace(step, mixed=mixed, final=final)


def _blend_flux_map(
    ends: Sequence[FloatArray], gains: Sequence[float], gain: float, weight: float
) -> tuple[FloatArray, FloatArray]:
    """The quantiles of a filtered flux and of the final one, between two such pairs.

    The filters pass the mean with these `gains` at the ends, and with this `gain` between them.
    """
    finals = [final for _, final in ends]
    final = _blend_flux(finals[0], finals[1], weight)
    offsets = [end[0] - own * end[1] for end, own in zip(ends, gains, strict=True)]
    filtered = gain * final + (1 - weight) * offsets[0] + weight * offsets[1]
    # The mean optical depth and the contrast's variance are to lie between those at the ends too.
    means = [np.average(one, weights=SHARES) for one in finals]
    contrasts = [
        np.average((a / b - 1) ** 2, weights=SHARES) for a, b in zip(finals, means, strict=True)
    ]
    mean = float(_blend_flux(means[0], means[1], weight))
    variance = mean**2 * float(_blend_logarithm(contrasts[0], contrasts[1], weight))
    final = stretch(final, *stretch_for(final, SHARES, mean, variance))
    return np.maximum.accumulate(filtered), final


def _quantiles(table: Conditional) -> FloatArray:
    ranks = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return table.values[table.first[:, None] + (ranks * table.count[:, None]).astype(int)]


def _blend_logarithm(first: FloatArray, second: FloatArray, weight: float) -> FloatArray:
    return np.maximum(first, TINY) ** (1 - weight) * np.maximum(second, TINY) ** weight


def _blend_flux(first: Any, second: Any, weight: float) -> FloatArray:
    """The flux whose optical depth lies between these two's, in the logarithm."""
    depths = (-np.log(np.maximum(flux, TINY)) for flux in (first, second))
    return np.exp(-_blend_logarithm(next(depths), next(depths), weight))
