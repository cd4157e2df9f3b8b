"""What the results that are tables of bins have in common."""

import numpy as np


class Binned:
    """A result whose members are all arrays over its bins. It prints their names, not values."""

    def __repr__(self) -> str:
        members = vars(self)
        shape = np.shape(next(iter(members.values())))
        return f"<{type(self).__name__} of shape {shape}: {', '.join(members)}>"
