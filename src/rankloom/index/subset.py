"""Some of a segment's rows, in each form that a scan may want."""

import numpy as np

_EVERY_ROW = np.zeros(0, bool)


class Subset:
    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask  # (rows,) bool
        self._rows: np.ndarray | None = None
        self._bits: np.ndarray | None = None
        self.count = int(np.count_nonzero(mask))

    @property
    def rows(self) -> np.ndarray:
        if self._rows is None:
            self._rows = self.mask.nonzero()[0]
        return self._rows

    @property
    def bits(self) -> np.ndarray:
        """The bitmap that Faiss reads."""
        if self._bits is None:
            self._bits = np.packbits(self.mask, bitorder="little")
        return self._bits


def common(first: Subset | None, second: Subset | None) -> Subset | None:
    """None stands for every row."""
    if first is None or second is None:
        return first or second
    return Subset(first.mask & second.mask)


def mask_of(subset: Subset | None) -> np.ndarray:
    """The form that kernels take, in which an empty mask allows every row."""
    return _EVERY_ROW if subset is None else subset.mask
