"""The forest that maps assume and that mocks are calibrated to: the measured one, or a user's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.forest import fits
from lyamap.forest.tables import AXES, Ratio, as_array


@dataclass(frozen=True)
class Forest:
    """The Lyman-alpha forest: by default the measured one, from z = 1.8 to 4.

    Whatever you give changes the measured forest by a ratio. That is interpolated between your
    redshifts and wavenumbers, and held beyond them.

    Parameters
    ----------
    bias
        The large-scale bias at `redshift`, such as -0.135.
    beta
        The redshift-space distortion parameter at `redshift`.
    mean_flux
        The mean flux at `redshift`. Unless `bias` or a power is also given, the power follows the
        mean optical depth to the power 1.15.
    redshift
        Where those three hold, by default 2.33.
    tables
        Your own tables, each a mapping of columns. One with `redshift` and any of `mean_flux`,
        `bias` and `beta` gives those. One with `redshift`, `k` in h/Mpc, `mu` and `power` in
        (Mpc/h)^3 gives the 3D power, and one with `redshift`, `k` in s/km and `power_1d` in km/s
        the 1D power. `read_forest` reads them from files.

    Examples
    --------
    >>> import lyamap
    >>> desi = lyamap.Forest(bias=-0.135, beta=1.45)
    >>> [round(float(value), 3) for value in desi.biases(2.33)]
    [-0.135, 1.45]
    """

    bias: float | None = None
    beta: float | None = None
    mean_flux: float | None = None
    redshift: float = fits.PIVOT
    tables: tuple[Mapping[str, ArrayLike], ...] = field(default=(), repr=False, hash=False)
    _ratios: dict[str, Ratio] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        numbers = {name: [value] for name, value in self._numbers().items() if value is not None}
        own = [{"redshift": [self.redshift], **numbers}] if numbers else []
        for table in [*self.tables, *own]:
            names = [name for name in AXES if name in table]
            if not names:
                raise InputError(f"A table has none of the columns {', '.join(AXES)}. Add one.")
            for name in names:
                if name in self._ratios:
                    raise InputError(f"The forest's {name} is given twice. Leave out one.")
                self._ratios[name] = Ratio(name, table)
        if "power" in self._ratios and self._ratios.keys() & {"bias", "beta"}:
            raise InputError("A table of the 3D power sets the bias and beta. Leave those out.")

    def mean_flux_at(self, redshift: ArrayLike) -> FloatArray:
        """The mean flux of hydrogen at any redshifts."""
        z = as_array("redshift", redshift)
        return fits.observed_mean_flux(z) ** self._ratio("mean_flux", z)

    def biases(self, redshift: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """The large-scale bias and beta at any redshifts."""
        z = as_array("redshift", redshift)
        across, along = (np.sqrt(self._ratio("power", z, 0, mu)) for mu in (0, 1))
        bias, beta = self._linear_terms(z)
        return bias * across, (1 + beta) * along / across - 1

    def power(
        self, k: ArrayLike, mu: ArrayLike, redshift: ArrayLike, mean_flux: ArrayLike | None = None
    ) -> FloatArray:
        """The 3D power in (Mpc/h)^3; `forest_power` describes the arguments."""
        k, mu, z = as_array("k", k), abs(as_array("mu", mu)), as_array("redshift", redshift)
        scale = self._ratio("power", z, k, mu) * self._depth_factor(z, mean_flux)
        return scale * fits.power(k, mu, z, *self._linear_terms(z))

    def power_1d(
        self, k: ArrayLike, redshift: ArrayLike, mean_flux: ArrayLike | None = None
    ) -> FloatArray:
        """The 1D power in km/s, at `k` in s/km.

        It has silicon, and other structure of single sightlines that the 3D power lacks.
        """
        k, z = as_array("k", k), as_array("redshift", redshift)
        scale = self._ratio("power_1d", z, k) * self._depth_factor(z, mean_flux)
        if "power_1d" not in self._ratios:
            scale = scale * self._ratio("mean_flux", z) ** fits.DEPTH_EXPONENT
        return scale * fits.power_1d(k, z)

    def in_cells(self, box: Box, redshift: float, mean_flux: float | None = None) -> FloatArray:
        """The power of a box's cell averages, for each of its modes with kx, ky, kz >= 0."""
        x, y, z = (box.wavenumbers(axis) for axis in range(3))
        window_x, window_y, window_z = (
            np.sinc(k * cell / (2 * np.pi)) ** 2
            for k, cell in zip((x, y, z), box.cell_size, strict=True)
        )
        window = np.outer(window_y, window_z)
        power = np.empty((len(x), len(y), len(z)), np.float32)
        for plane, kx, factor in zip(power, x, window_x, strict=True):
            k = np.maximum(np.sqrt(kx**2 + y[:, None] ** 2 + z**2), 1e-30)
            plane[:] = self.power(k, np.minimum(z / k, 1), redshift, mean_flux) * factor * window
        return power

    def recorded(self) -> dict[str, Any]:
        """What a file keeps of this forest: the arguments that make it again."""
        tables = [{name: np.ravel(one[name]).tolist() for name in one} for one in self.tables]
        return self._numbers() | {"redshift": self.redshift, "tables": tables}

    def _numbers(self) -> dict[str, Any]:
        return {"bias": self.bias, "beta": self.beta, "mean_flux": self.mean_flux}

    def _ratio(self, name: str, *where: Any) -> FloatArray:
        return self._ratios[name](*where) if name in self._ratios else np.ones(())

    def _linear_terms(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        scale = self._ratio("bias", z)
        if not self._ratios.keys() & {"bias", "power"}:
            scale = self._ratio("mean_flux", z) ** (fits.DEPTH_EXPONENT / 2)
        return scale * fits.bias(z), self._ratio("beta", z) * fits.beta(z)

    def _depth_factor(self, z: FloatArray, mean_flux: ArrayLike | None) -> FloatArray:
        """The power at this mean flux, over that at the forest's own."""
        if mean_flux is None:
            return np.ones(())
        depth = np.log(as_array("mean_flux", mean_flux)) / np.log(self.mean_flux_at(z))
        return depth**fits.DEPTH_EXPONENT


def forest_power(
    k: ArrayLike, mu: ArrayLike, redshift: ArrayLike, mean_flux: ArrayLike | None = None
) -> FloatArray:
    """The real forest's 3D flux power. The arguments broadcast; `Forest` can change the forest.

    Parameters
    ----------
    k
        The wavenumber in h/Mpc. The fit holds up to 5.
    mu
        The cosine of its angle to the line of sight.
    redshift
        From 1.8 to 4. Beyond those the shape is held, and the amplitude follows the mean flux.
    mean_flux
        By default the measured one. The power follows the mean optical depth to the power 1.15.

    Returns
    -------
    ndarray
        The power of F / mean F - 1, in (Mpc/h)^3.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.forest_power(0.1, [0, 1], 2.33).round()
    array([11., 75.])
    """
    return Forest().power(k, mu, redshift, mean_flux)
