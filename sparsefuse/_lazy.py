"""A list that holds nothing."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Lazy[Item](Sequence[Item]):
    """Makes an item each time that it is asked for one."""

    def __init__(self, length: int, make: Callable[[int], Item]) -> None:
        self._indices, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Item]:
        return map(self._make, self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._make(self._indices[index])
