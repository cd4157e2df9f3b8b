"""A bias step: draw a field from its distribution given each cell's properties."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, choose
from lyamap.mock.canvas import DM, VELOCITY, Canvas
from lyamap.mock.conditional import Conditional
from lyamap.mock.features import FEATURES, Fields
from lyamap.mock.network import Network
from lyamap.mock.redshift_space import Shift
from lyamap.mock.training_box import Scale
from lyamap.mock.transfer import FinalTransfer
from lyamap.numerics import tensors
from lyamap.numerics.filters import CompactFilter, gaussian_filter
from lyamap.numerics.threads import over_planes

INVARIANTS = {
    "hessian_1": tensors.TRACE,
    "hessian_2": tensors.MINORS,
    "hessian_3": tensors.DETERMINANT,
    "tidal_2": tensors.MINORS,
    "tidal_3": tensors.DETERMINANT,
    "web_class": tensors.POSITIVE_EIGENVALUES,
}

PropertyUser = Callable[[slice, Iterable[FloatArray]], None]
"""A function of some planes, and of their cells' properties."""


@dataclass(frozen=True)
class Source:
    """A field of the canvas, as a bias step reads it.

    It is moved to redshift space if there is a `shift`, and then smoothed by `sigma` cells.
    """

    name: str
    shift: Shift | None = None
    sigma: float = 0.0

    def __call__(self, canvas: Canvas) -> FloatArray:
        field = self.shift(canvas, self.name) if self.shift else canvas.fields[self.name]
        return gaussian_filter(self.sigma)(field) if self.sigma else field


@dataclass(frozen=True, eq=False)
class Convolved:
    """Hydro-BAM's properties of a cell.

    They are the first source convolved with a kernel, then the other sources as they are, and then
    the invariants of the convolved field.
    """

    sources: tuple[Source, ...]
    kernel: CompactFilter
    invariants: tuple[str, ...]
    scale: Scale

    def __post_init__(self) -> None:
        for name in self.invariants:
            choose("invariant", name, INVARIANTS)

    @property
    def shares(self) -> list[float]:
        """How finely each property should be binned, relative to the others."""
        return [3.0] * len(self.sources) + [1.0] * len(self.invariants)

    def __call__(self, canvas: Canvas) -> Iterator[FloatArray]:
        convolved = self.kernel(self.sources[0](canvas))
        yield convolved
        if not self.invariants:
            del convolved
        for source in self.sources[1:]:
            yield source(canvas)
        if self.invariants:
            yield from self.invariants_of(convolved)

    def in_pieces(self, canvas: Canvas, use: PropertyUser) -> None:
        """Hand over the properties of the whole canvas, one at a time."""
        use(slice(None), self(canvas))

    def invariants_of(self, convolved: FloatArray) -> Iterator[FloatArray]:
        """The invariants of the convolved field's Hessian or tidal tensor.

        The Hessian is that of the logarithm, since the density's own would mostly repeat it.
        """
        for name in self.invariants:
            transform = self.scale if name.startswith("hessian") else tensors.potential
            field = transform(convolved)
            yield tensors.hessian_invariant(field, INVARIANTS[name])


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The fields whose features a network reads."""

    sources: tuple[Source, ...]
    scales: tuple[Scale, ...]

    def __call__(self, canvas: Canvas) -> Fields:
        keys = list(zip(self.sources, self.scales, strict=True))
        canvas.derived = {key: field for key, field in canvas.derived.items() if key in keys}
        fields = []
        for source, scale in keys:
            field = canvas.derived.get((source, scale))
            if field is None:
                field = source(canvas)
                field = scale(field, out=None if field is canvas.fields[source.name] else field)
            if source.name == DM and not source.shift:  # consecutive steps share these
                canvas.derived[source, scale] = field
            fields.append(field)
        return Fields.of(fields, [source.name == VELOCITY for source in self.sources])


@dataclass(frozen=True, eq=False)
class Predicted:
    """Two properties from a network: its prediction of the target, and its expected error."""

    inputs: Neighbourhood
    network: Network

    def __post_init__(self) -> None:
        if self.network.layers[0].shape[1] != FEATURES * len(self.sources) + 1:
            raise InputError("A network does not match its inputs. Train the model again.")

    @property
    def sources(self) -> tuple[Source, ...]:
        """The fields that are read."""
        return self.inputs.sources

    @property
    def shares(self) -> list[float]:
        """How finely each property should be binned, relative to the other."""
        return [40.0, 1.0]

    def __call__(self, canvas: Canvas) -> Iterator[FloatArray]:
        outputs = np.empty((2, *canvas.shape), np.float32)

        def keep(planes: slice, properties: Iterable[FloatArray]) -> None:
            outputs[0, planes], outputs[1, planes] = properties

        self.in_pieces(canvas, keep)
        return iter(outputs)

    def in_pieces(self, canvas: Canvas, use: PropertyUser) -> None:
        """Hand over the properties of a few planes at a time, while they are in the cache."""
        fields = self.inputs(canvas)
        over_planes(lambda planes: use(planes, self.network.predict(fields, planes)), canvas.shape)


@dataclass(frozen=True, eq=False)
class BiasStep:
    """Bin the properties, draw the target in each cell, and apply the final transfer.

    The draws are independent unless there is a `correlation`. `errors` holds the rms monopole error
    at each iteration of the kernel, if there is one, and last the error after the final transfer.
    """

    target: str
    properties: Convolved | Predicted
    conditional: Conditional
    final_transfer: FinalTransfer
    errors: FloatArray
    cells_per_filled_bin: float
    correlation: CompactFilter | None = None

    def __post_init__(self) -> None:
        if len(self.properties.shares) != len(self.conditional.edges):
            raise InputError(
                f"The properties of {self.target} do not match its bins. Train the model again."
            )

    def paint(self, canvas: Canvas) -> FloatArray:
        """One realisation of the target."""
        field = canvas.noise(self.target, self.correlation)
        bins = self.conditional.bins
        # The table has far fewer values to put on the transfer's scale than the field has.
        scaled = self.final_transfer.scale(self.conditional.values)

        def draw(planes: slice, properties: Iterable[FloatArray]) -> None:
            noise = field[planes]
            self.conditional.draw(bins.index(properties, noise.shape), noise, scaled)

        self.properties.in_pieces(canvas, draw)
        return self.final_transfer.of_scaled(field)
