"""Time multipoles against abacusutils and the bispectrum against Pylians, where installed."""

import contextlib
import importlib.util
import io
import os
from dataclasses import replace

import numpy as np
from common import fft_pair, repeated, seconds
from scipy import fft

import lyamap

THREADS = os.cpu_count()


def field_of(cells: int) -> lyamap.Grid:
    """A flux contrast with power in every mode: the repeated box, times noise."""
    grid = repeated("b", (cells,) * 3)
    noise = 1 + 0.3 * np.random.default_rng(0).standard_normal(grid.box.shape, np.float32)
    contrast = grid.contrast("flux_redshift") * noise
    return replace(grid, fields={"delta_flux": contrast - contrast.mean()})


def multipoles() -> None:
    """From a field in memory to three multipoles, at 256^3."""
    grid = field_of(256)
    side, field = grid.box.size[0], grid["delta_flux"]
    edges = (np.arange(128) + 0.5) * 2 * np.pi / side
    ours = seconds(lambda: lyamap.power_spectrum(grid).multipoles(edges), 15)
    print(
        f"multipoles, 256^3: {ours * 1000:.0f} ms = {ours / fft_pair(grid.box.shape):.2f} FFT pairs"
    )
    if importlib.util.find_spec("abacusnbody") is None:
        print("  abacusutils is not installed")
        return
    from abacusnbody.analysis import power_spectrum as abacus

    def run() -> dict:
        # The steps of its calc_power that follow mass assignment.
        modes = fft.rfftn(field, workers=THREADS)
        abacus._normalize(modes, np.float32(1 / field.size), nthread=THREADS)
        return abacus.calc_pk_from_deltak(
            modes, side, edges, np.array([0.0, 1.0]), poles=np.array([0, 2, 4]), nthread=THREADS
        )

    theirs, poles = seconds(run, 15), lyamap.power_spectrum(grid).multipoles(edges)
    difference = (
        abs(run()["binned_poles"] - [poles.monopole, poles.quadrupole, poles.hexadecapole])
        / poles.monopole
    )
    print(
        f"  abacusutils {theirs * 1000:.0f} ms = {theirs / ours:.2f} x ours; "
        f"largest difference {difference.max():.1e} of the monopole"
    )


def bispectrum() -> None:
    """Twenty angles at k1 = 0.5 and k2 = 0.8 h/Mpc, at 128^3."""
    grid, angles = field_of(128), np.linspace(5, 175, 20)
    sides = lyamap.triangles_by_angle(0.5, 0.8, angles)
    ours = seconds(lambda: lyamap.bispectrum(grid, sides), 9)
    print(
        f"bispectrum, 128^3, 20 angles: {ours * 1000:.0f} ms "
        f"= {ours / fft_pair(grid.box.shape):.1f} FFT pairs"
    )
    if importlib.util.find_spec("Pk_library") is None:
        print("  Pylians is not installed")
        return
    import Pk_library

    def run() -> Pk_library.Bk:
        with contextlib.redirect_stdout(io.StringIO()):
            return Pk_library.Bk(
                grid["delta_flux"], grid.box.size[0], 0.5, 0.8, np.radians(angles), "None", THREADS
            )

    theirs, result, other = seconds(run), lyamap.bispectrum(grid, sides), run()
    difference = max(
        abs(a - b).max() / abs(a).max()
        for a, b in ((result.bispectrum, other.B), (result.reduced, other.Q))
    )
    print(
        f"  Pylians {theirs * 1000:.0f} ms = {theirs / ours:.0f} x ours; "
        f"largest difference {difference:.1e} of the peak"
    )


if __name__ == "__main__":
    multipoles()
    bispectrum()
