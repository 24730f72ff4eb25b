"""When OMP stops."""

from typing import NamedTuple

from sparsefuse import _checks

_DEFAULT_N_ATOMS = 8


class Limits(NamedTuple):
    n_atoms: int
    max_error: float


def limits_for(
    dictionary_shape: tuple[int, ...], n_nonzero_coefs: int | None, max_error: float | None
) -> Limits:
    """Check the user's limits. No code can have more atoms than the dictionary's rank."""
    n_atoms = min(dictionary_shape)
    if n_nonzero_coefs is not None:
        n_atoms = min(n_atoms, _checks.positive_int(n_nonzero_coefs, "n_nonzero_coefs"))
    elif max_error is None:
        n_atoms = min(n_atoms, _DEFAULT_N_ATOMS)
    return Limits(
        n_atoms, 0.0 if max_error is None else _checks.non_negative(max_error, "max_error")
    )
