"""Every method by name, and a method from whatever stands for one."""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._registry import Registry
from sparsefuse._tasks import DEVICES
from sparsefuse.methods._base import Job, Method, Plane

MethodLike = str | Method | Callable[..., Any]
"""A name, a `Method` or its class, or a function from planes to a plane."""

METHODS = Registry(
    "sparsefuse.methods",
    {
        name: f"sparsefuse.methods.{place}"
        for name, place in {
            "auto": "_auto:Auto",
            "itfsae": "_itfsae:Itfsae",
            "itfsae-paper": "_itfsae:ItfsaePaper",
            "refined-densefuse": "_deep:RefinedDenseFuse",
            "sr": "_sr:SparseRepresentation",
            "lp-sr": "_sr:PyramidSparseRepresentation",
            "csr": "_csr:ConvolutionalSparseRepresentation",
            "nsct": "_directional:Contourlet",
            "nsst": "_directional:Shearlet",
            "laplacian": "_pyramids:Laplacian",
            "ratio": "_pyramids:Ratio",
            "gtf": "_gtf:GradientTransfer",
            "gff": "_gff:GuidedFiltering",
            "average": "_average:Average",
            "overlay": "_overlay:Overlay",
            "densefuse-add": "_deep:DenseFuseAddition",
            "densefuse-l1": "_deep:DenseFuseL1",
            "u2fusion": "_deep:U2Fusion",
        }.items()
    },
)


class OptionInfo(NamedTuple):
    default: Any
    meaning: str


class MethodInfo(NamedTuple):
    summary: str
    paper: str
    options: dict[str, OptionInfo]


@dataclasses.dataclass(frozen=True, eq=False)
class _Function(Method):
    function: Callable[..., Any]

    def fuse(self, planes: Sequence[Plane], job: Job) -> Any:
        return self.function([plane.copy() for plane in planes])  # It may work in place.


def describe_methods() -> dict[str, MethodInfo]:
    """Return each fusion method's summary, paper and options, by name."""
    described = {}
    for name in METHODS:
        try:
            described[name] = describe(name)
        except ValueError as error:
            logging.getLogger("sparsefuse").warning("Leaving out a method: %s", error)
    return described


def describe(method: MethodLike) -> MethodInfo:
    kind = _resolved(method)
    options = {
        name: OptionInfo(None if x.default is inspect.Parameter.empty else x.default, x.meaning)
        for name, x in _options(kind).items()
    }
    summary = (kind.__doc__ or "").strip().split("\n")[0]
    return MethodInfo(summary, getattr(kind, "paper", Method.paper), options)


def name_of(method: MethodLike) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)


def create_method(method: MethodLike, options: Mapping[str, Any], device: str = "cpu") -> Method:
    kind, name = _resolved(method), name_of(method)
    if _checks.one_of(device, DEVICES, "device") not in getattr(kind, "devices", Method.devices):
        able = [x for x in METHODS if device in getattr(METHODS[x], "devices", ())]
        raise OptionError(f"{name} cannot run on {device}; these can: {', '.join(able)}")
    known = _options(kind)
    _checks.known_options(options, known, name)
    values = {
        key: x.default for key, x in known.items() if x.default is not inspect.Parameter.empty
    }
    values |= {key: known[key].check(x, key) for key, x in options.items() if x is not None}
    if missing := known.keys() - values:
        raise OptionError(f"{name} needs the option {min(missing)}")
    if isinstance(kind, Method):
        return kind
    return kind(**values) if _is_class(kind) else _Function(functools.partial(kind, **values))


def _resolved(method: MethodLike) -> Any:
    if isinstance(method, Method) or callable(method):
        return method
    return METHODS[_checks.one_of(method, METHODS, "method")]


def _is_class(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Method)


class _Option(NamedTuple):
    default: Any
    check: Callable[[Any, str], Any] = lambda value, name: value
    meaning: str = ""


def _options(kind: Any) -> dict[str, _Option]:
    """A class's are its `option` fields, or else its constructor's; a function's follow planes."""
    if _is_class(kind) and any(isinstance(x, dataclasses.Field) for x in vars(kind).values()):
        raise TypeError(f"{kind.__name__} uses `option`, so it needs @dataclass(frozen=True)")
    if isinstance(kind, Method) or getattr(kind, "__init__", None) is Method.__init__:
        return {}
    if _is_class(kind) and (fields := [x for x in dataclasses.fields(kind) if x.metadata]):
        return {x.name: _Option(getattr(kind, x.name), **x.metadata) for x in fields}
    parameters = list(inspect.signature(kind).parameters.values())[not _is_class(kind) :]
    named = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return {x.name: _Option(x.default) for x in parameters if x.kind in named}
