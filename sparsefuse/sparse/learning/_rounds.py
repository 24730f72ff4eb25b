"""Sharing out, inside a kernel, rounds of tasks that are too short for Python to hand over.

Every thread runs the same kernel, which claims tasks in order. A round starts once the one before
is finished. Any thread can do any task, so none is ever waited for unless it is at work.
"""

from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

from sparsefuse._numba.jit import inlined

_CLAIMED, _FINISHED = 0, 1


def new_tally() -> NDArray[np.int64]:
    return np.zeros(2, np.int64)


@inlined
def claim(tally: NDArray[np.int64], round_size: int, n_tasks: int, patience: int) -> int:
    """Return the next task once it can start, or -1 if this thread should leave.

    A thread that has looked `patience` times leaves the rest to the others, one of which is
    probably waiting for its core.
    """
    for _ in range(patience):
        task = _read(tally, _CLAIMED)
        if task == n_tasks:
            break
        if _read(tally, _FINISHED) >= task - task % round_size and _advance(tally, _CLAIMED, task):
            return task
    return -1


@inlined
def finish(tally: NDArray[np.int64]) -> None:
    while not _advance(tally, _FINISHED, _read(tally, _FINISHED)):
        pass


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return cgutils.gep(builder, array.data, arguments[1])


def _intrinsic(definition: Any) -> Any:
    return extending.intrinsic(definition)


@_intrinsic
def _read(_: Any, tally: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, arguments), "acquire", 8)

    return types.int64(tally, types.int64), build


@_intrinsic
def _advance(_: Any, tally: Any, index: Any, expected: Any) -> Any:
    """Add one to a counter if it is still as expected; return whether it was."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter, old = _counter(context, builder, signature, arguments), arguments[2]
        new = builder.add(old, old.type(1))
        return builder.extract_value(builder.cmpxchg(counter, old, new, "acq_rel", "acquire"), 1)

    return types.boolean(tally, types.int64, types.int64), build
