"""Names for the array types used in annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type ComplexArray = NDArray[np.complexfloating[Any, Any]]
type IntArray = NDArray[np.integer[Any]]

type Array = Any
"""An array of any library that follows the array API standard."""

type Namespace = Any
"""Such a library: NumPy, CuPy or another."""
