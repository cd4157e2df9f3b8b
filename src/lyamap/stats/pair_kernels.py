"""Sums over the pairs between one forest and its partners, in bins of r_par and r_perp.

With theta the angle between two sightlines, r_par is (r1 - r2) cos(theta / 2) and r_perp is
(r1 + r2) sin(theta / 2). `sines` has each partner's sin(theta / 2). Each kernel puts every pair
in its own bin, with no approximation. Indices are unsigned where that spares a check of the sign.
"""

import numpy as np
from numpy import uint64

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.numerics.threads import compiled

PRODUCT, WEIGHT, R_PAR, R_PERP, REDSHIFT, COUNT = range(6)  # the sums of `add_points`
ONE = uint64(1)


@compiled
def add_points(
    distance: FloatArray,
    values: FloatArray,
    sines: FloatArray,
    radii: FloatArray,
    points: FloatArray,
    width: float,
    sums: FloatArray,
) -> None:
    """Add a forest's pairs with `points` at `radii`, one by one.

    A row of `values` or `points` is (weighted delta, weight, redshift). `sums` is (r_par, r_perp,
    6). If it is square then r_par is folded, and otherwise it runs from below 0.
    """
    bins, per_length = sums.shape[1], 1 / width
    is_folded = len(sums) == bins
    offset = 0.0 if is_folded else float(bins)
    for point in range(len(points)):
        radius, sine = radii[point], sines[point]
        delta, weight, redshift = points[point, 0], points[point, 1], points[point, 2]
        cosine = np.sqrt(1 - sine**2)
        reach = bins * width / cosine
        first = np.searchsorted(distance, radius - reach, "right")
        stop = np.searchsorted(distance, min(radius + reach, bins * width / sine - radius))
        for pixel in range(uint64(first), uint64(stop)):
            r_par = (distance[pixel] - radius) * cosine
            r_par = abs(r_par) if is_folded else r_par
            r_perp = (distance[pixel] + radius) * sine
            along = uint64(min(int(r_par * per_length + offset), len(sums) - 1))
            across = uint64(min(int(r_perp * per_length), bins - 1))
            both = np.float64(weight) * values[pixel, 1]
            sums[along, across, PRODUCT] += np.float64(delta) * values[pixel, 0]
            sums[along, across, WEIGHT] += both
            sums[along, across, R_PAR] += both * r_par
            sums[along, across, R_PERP] += both * r_perp
            sums[along, across, REDSHIFT] += both * (redshift + values[pixel, 2]) / 2
            sums[along, across, COUNT] += 1


@compiled
def add_runs(
    distance: FloatArray,
    values: FloatArray,
    sines: FloatArray,
    spans: IntArray,
    radii: FloatArray,
    points: FloatArray,
    width: float,
    sums: FloatArray,
) -> None:
    """Add the products and weights of a forest's pairs with partners' `points` at any `radii`.

    Each partner's points are a row of `spans`. A point is multiplied once by each run of the
    forest's pixels that shares a bin. `sums` is (r_perp, signed r_par, 2), with a spare bin at the
    far end of r_perp and at both ends of r_par.
    """
    bins = len(sums) - 1
    finder, per_length = _finder(distance)
    before = _running_totals(values)
    nearest, furthest = distance[0], distance[-1]

    def first_from(place: float) -> uint64:
        """The first pixel at or beyond a place that is within the forest."""
        pixel = finder[uint64((place - nearest) * per_length)]
        pixel += uint64(distance[pixel] < place)  # nearly always enough, and without a branch
        while distance[pixel] < place:
            pixel += ONE
        return pixel

    def count_before(place: float) -> uint64:
        return uint64(len(distance)) if place > furthest else first_from(max(place, nearest))

    for partner in range(len(sines)):
        step = width / np.sqrt(1 - sines[partner] ** 2)  # of distance, between bins of r_par
        ring = width / max(sines[partner], 1e-30)  # of r1 + r2, between bins of r_perp
        for point in range(uint64(spans[partner, 0]), uint64(spans[partner, 1])):
            radius, delta, weight = radii[point], points[point, 0], points[point, 1]
            pixel = count_before(radius - bins * step)
            last = count_before(min(radius + bins * step, bins * ring - radius))
            while pixel < last:
                across = int((distance[pixel] + radius) / ring)
                stop = min(max(count_before((across + 1) * ring - radius), pixel + ONE), last)
                row, end = sums[across], distance[stop - ONE]
                origin = radius - (bins + 1) * step  # where the first bin of r_par starts
                lowest, highest = (distance[pixel] - origin) / step, (end - origin) / step
                for along in range(uint64(lowest), uint64(highest)):
                    edge = first_from(min(max(origin + (along + 1.0) * step, nearest), end))
                    row[along, 0] += delta * (before[edge, 0] - before[pixel, 0])
                    row[along, 1] += weight * (before[edge, 1] - before[pixel, 1])
                    pixel = edge
                row[uint64(highest), 0] += delta * (before[stop, 0] - before[pixel, 0])
                row[uint64(highest), 1] += weight * (before[stop, 1] - before[pixel, 1])
                pixel = stop


@compiled
def sort_into_shells(
    partners: IntArray,
    starts: IntArray,
    shell: IntArray,
    values: FloatArray,
    span: tuple[int, int],
    shells: FloatArray,
) -> IntArray:
    """List the partners' pixels by their shell, for those in a `span`, and count each list.

    A shell holds all the pixels at one distance. An entry is (weighted delta, weight, partner).
    """
    counts = np.zeros(span[1] - span[0], np.uint64)
    for partner in range(len(partners)):
        first, stop = starts[partners[partner]], starts[partners[partner] + 1]
        own = shell[first:stop]
        stop = first + np.searchsorted(own, span[1])
        for pixel in range(uint64(first + np.searchsorted(own, span[0])), uint64(stop)):
            row = uint64(shell[pixel] - span[0])
            place = counts[row]
            shells[row, place, 0] = values[pixel, 0]
            shells[row, place, 1] = values[pixel, 1]
            shells[row, place, 2] = partner
            counts[row] = place + ONE
    return counts


@compiled
def add_forest(
    distance: FloatArray,
    values: FloatArray,
    sines: FloatArray,
    radii: FloatArray,
    shells: FloatArray,
    counts: IntArray,
    width: float,
    sums: FloatArray,
) -> None:
    """Add the products and weights of a forest's pairs with `shells` of pixels at `radii`.

    `sums` is (r_par, 2, r_perp), with a spare bin of r_par. It is cumulative in r_perp, so each
    entry is for a disc. `sines` must rise.

    A shell's pixels share their r_par with a run of the forest's, so the pairs in a disc sum to the
    run's total times that of the partners inside. The disc's angle shrinks as the forest recedes.
    Each partner that so leaves it is taken out of the later runs, and out of part of one run.
    """
    bins, pixels = len(sums) - 1, len(distance)
    reach = bins * width / np.sqrt(1 - sines[-1] ** 2)
    finder, per_length = _finder(distance)
    exits = width / np.maximum(sines, 1e-30)  # the r1 + r2 at which each leaves the first disc
    exit_of, inner = np.empty(len(sines) + 1), np.zeros((len(sines) + 1, 2))
    run_of, ends = np.empty(pixels, np.uint64), np.empty(pixels + 1, np.uint64)
    along_of, before = np.empty(pixels, np.uint64), _running_totals(values)
    discs, leaving = np.zeros((2, sums.shape[2])), np.zeros((pixels, 2, sums.shape[2]))
    for row in range(len(counts)):
        radius, entries, count = radii[row], shells[row], counts[row]
        first = uint64(np.searchsorted(distance, radius - reach, "right"))
        stop = uint64(np.searchsorted(distance, radius + reach))
        if stop <= first or count == 0:
            continue
        _list_partners(entries[:count], exits, exit_of, inner)
        runs = _list_runs(distance, first, stop, radius, width, bins, reach, along_of, run_of, ends)

        near, far = distance[first], distance[stop - ONE]
        inside = always = uint64(0)  # the partners in a disc at first, and throughout
        for disc in range(uint64(bins)):
            size = disc + 1.0
            while size * exit_of[inside] - radius > near:
                inside += ONE
            while size * exit_of[always] - radius > far:
                always += ONE
            discs[0, disc], discs[1, disc] = inner[inside, 0], inner[inside, 1]
            for entry in range(always, inside):
                crossing = min(size * exit_of[entry] - radius, far)
                pixel = finder[uint64((crossing - distance[0]) * per_length)]
                while distance[pixel] < crossing:
                    pixel += ONE
                run, along = run_of[pixel], along_of[pixel]
                for term in range(2):
                    leaving[run, term, disc] += entries[entry, term]
                    part = before[pixel, term] - before[ends[run], term]
                    sums[along, term, disc] += entries[entry, term] * part

        for run in range(runs):
            last = ends[run + ONE] - ONE
            along = along_of[last]
            for term in range(2):
                total = before[last + ONE, term] - before[ends[run], term]
                for disc in range(uint64(sums.shape[2])):
                    remaining = discs[term, disc] - leaving[run, term, disc]
                    discs[term, disc], leaving[run, term, disc] = remaining, 0
                    sums[along, term, disc] += total * remaining
            apart = abs(distance[last] - radius)
            if apart * bins < along * reach:
                # The cosine brings this pixel's pairs at wide angles down by one bin of r_par.
                limit = width / np.sqrt(max(1 - (along * width / apart) ** 2, 1e-30))
                narrow = int(count) - np.searchsorted(exit_of[:count][::-1], limit)
                for term in range(2):
                    for disc in range(int(min((radius + distance[last]) / limit, bins)), bins):
                        wide = values[last, term] * (discs[term, disc] - inner[narrow, term])
                        sums[along, term, disc] -= wide
                        sums[along - ONE, term, disc] += wide


@compiled
def _list_partners(
    entries: FloatArray, exits: FloatArray, exit_of: FloatArray, inner: FloatArray
) -> None:
    """Set where each of a shell's entries leaves the first disc, and the totals before each."""
    product = weight = 0.0
    for entry in range(uint64(len(entries))):
        exit_of[entry] = exits[uint64(entries[entry, 2])]
        product += entries[entry, 0]
        weight += entries[entry, 1]
        inner[entry + ONE, 0], inner[entry + ONE, 1] = product, weight
    exit_of[len(entries)] = -1


@compiled
def _list_runs(
    distance: FloatArray,
    first: uint64,
    stop: uint64,
    radius: float,
    width: float,
    bins: int,
    reach: float,
    along_of: IntArray,
    run_of: IntArray,
    ends: IntArray,
) -> uint64:
    """Divide pixels into runs in one bin of r_par. A pixel that the cosine may lower ends a run."""
    for pixel in range(first, stop):
        along_of[pixel] = min(abs(distance[pixel] - radius) / width, bins)
    run, ends[0] = uint64(0), first
    for pixel in range(first, stop - ONE):
        is_lowered = abs(distance[pixel] - radius) * bins < along_of[pixel] * reach
        run_of[pixel], ends[run + ONE] = run, pixel + ONE
        run += uint64(is_lowered | (along_of[pixel] != along_of[pixel + ONE]))
    run_of[stop - ONE], ends[run + ONE] = run, stop
    return run + ONE


@compiled
def _running_totals(values: FloatArray) -> FloatArray:
    """The sums of the first two columns before each row."""
    totals = np.zeros((len(values) + 1, 2))
    for row in range(len(values)):
        for term in range(2):
            totals[row + 1, term] = totals[row, term] + values[row, term]
    return totals


@compiled
def _finder(distance: FloatArray) -> tuple[IntArray, float]:
    """The first pixel at or beyond each of many even steps, and those steps per unit length."""
    steps = 16 * len(distance)
    per_length = steps / max(distance[-1] - distance[0], 1e-9)
    finder = np.zeros(steps + 2, np.uint64)
    pixel = 0
    for step in range(steps + 2):
        while pixel < len(distance) - 1 and (distance[pixel] - distance[0]) * per_length < step:
            pixel += 1
        finder[step] = pixel
    return finder, per_length
