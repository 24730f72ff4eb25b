"""Optional dependencies."""

import importlib.util

from sparsefuse._errors import MissingExtraError


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f'this needs the {extra} extra; in a clone of sparsefuse, run: pip install ".[{extra}]"'
        )
