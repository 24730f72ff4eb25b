"""Every method, by name."""

import dataclasses
import inspect
import pkgutil
from typing import Any, NamedTuple

from sparsefuse import _checks
from sparsefuse._errors import OptionError
from sparsefuse._names import DEVICES
from sparsefuse.methods._base import Method

# Named rather than imported, so that a fusion loads only what it uses.
_METHODS = {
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
    "densefuse-add": "_deep:DenseFuseAddition",
    "densefuse-l1": "_deep:DenseFuseL1",
    "u2fusion": "_deep:U2Fusion",
}


class OptionInfo(NamedTuple):
    default: Any
    meaning: str


class MethodInfo(NamedTuple):
    summary: str
    paper: str
    options: dict[str, OptionInfo]


def describe_methods() -> dict[str, MethodInfo]:
    """Return each fusion method's summary, paper and options, by name."""
    described = {}
    for name in _METHODS:
        kind = _method_class(name)
        options = {
            key: OptionInfo(getattr(kind, key), field.metadata["meaning"])
            for key, field in _options(kind).items()
        }
        described[name] = MethodInfo(
            (inspect.getdoc(kind) or "").split("\n")[0], kind.paper, options
        )
    return described


def create_method(name: str, options: dict[str, Any], device: str = "cpu") -> Method:
    kind = _method_class(_checks.one_of(name, _METHODS, "method"))
    if _checks.one_of(device, DEVICES, "device") not in kind.devices:
        able = [each for each in _METHODS if device in _method_class(each).devices]
        raise OptionError(f"{name} cannot run on {device}; these can: {', '.join(able)}")
    fields = _options(kind)
    _checks.known_options(options, fields, name)
    values = {key: getattr(kind, key) for key in fields}
    for key, value in options.items():
        if value is not None:
            values[key] = fields[key].metadata["check"](value, key)
    return kind(**values)


def _method_class(name: str) -> type[Method]:
    return pkgutil.resolve_name(f"sparsefuse.methods.{_METHODS[name]}")


def _options(kind: type[Method]) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind) if field.metadata}
