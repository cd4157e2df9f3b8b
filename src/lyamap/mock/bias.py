"""A bias step: draw a field from its distribution given each cell's properties."""

from dataclasses import dataclass

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.mock.canvas import Canvas
from lyamap.mock.conditional import Conditional, bin_index
from lyamap.mock.finish import Finish
from lyamap.mock.properties import Convolved, Predicted
from lyamap.numerics.filters import CompactFilter


@dataclass(frozen=True, eq=False)
class BiasStep:
    """Bin the properties, draw with noise that is white or has a `correlation`, and finish.

    `errors` is the rms monopole error at each iteration of the kernel, if there is one, and last after the finish.
    """

    target: str
    properties: Convolved | Predicted
    conditional: Conditional
    correlation: CompactFilter | None
    finish: Finish
    errors: FloatArray
    cells_per_filled_bin: float

    def __post_init__(self) -> None:
        if len(self.properties.shares) != len(self.conditional.edges):
            raise InputError(f"The properties of {self.target} do not match its bins. Train the model again.")

    def paint(self, canvas: Canvas) -> FloatArray:
        """One realisation of the target."""
        index = bin_index(self.properties(canvas), self.conditional.edges, canvas.shape)
        drawn = self.conditional.draw(index, canvas.noise(self.target, self.correlation))
        del index
        return self.finish(drawn)
