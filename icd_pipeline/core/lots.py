"""Choosing samples by lot, in one pass and in bounded memory.

A sample's lot comes from `derive_seed`, so the choice does not depend on the order of reading.
"""

import heapq
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Reservoir(Generic[Item]):
    """Keeps the `size` items with the highest lots; negate the lots to keep the lowest."""

    def __init__(self, size: int) -> None:
        self._size, self._offered = size, 0
        self._heap: list[tuple[float, int, Item]] = []

    def accepts(self, lot: float) -> bool:
        """Whether an item with this lot would be kept, so that others need not be made."""
        return len(self._heap) < self._size or (self._size > 0 and lot > self._heap[0][0])

    def add(self, lot: float, item: Item) -> None:
        self._offered += 1
        entry = lot, -self._offered, item  # of equal lots the earlier wins; items never compare
        if len(self._heap) < self._size:
            heapq.heappush(self._heap, entry)
        else:
            heapq.heappushpop(self._heap, entry)

    def items(self) -> list[Item]:
        """Those kept, the highest lot first."""
        return [item for _, _, item in sorted(self._heap, reverse=True)]
