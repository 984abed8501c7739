"""Type aliases of NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
