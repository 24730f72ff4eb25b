"""Passing a named tuple between kernels as one pointer.

Numba spells out every field of every array in a tuple at each call. For a tuple of many arrays,
that is much of the time it takes to compile. Inlining removes the pointer again.
"""

from typing import Any

from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")

    @property
    def key(self) -> Any:
        return self.target


@extending.register_model(_Reference)
class _ReferenceModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@extending.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(kind.target.fields, kind.target.types, strict=True)).get(name)


@extending.lower_getattr_generic(_Reference)
def _(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name)))


def _define(_: Any, fields: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(fields)(fields), build


by_reference: Any = extending.intrinsic(_define)
"""Return a stand-in for a named tuple, with the same fields, that lasts as long as the caller."""
