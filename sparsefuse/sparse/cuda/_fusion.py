"""Patch fusion on the GPU, from the uploaded images to the fused one, a band of rows at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsefuse._progress import track
from sparsefuse._threads import spans
from sparsefuse.sparse._limits import Limits
from sparsefuse.sparse.cuda._coder import CudaCoder, on_device
from sparsefuse.sparse.cuda._launch import launch
from sparsefuse.sparse.cuda._platform import TEAM, cuda, device_function, to_host, xp
from sparsefuse.sparse.cuda._pursuit import PaddedCodes
from sparsefuse.sparse.cuda._teams import member, ops, team_item, team_sum, thread_item

at, span = ops.at, ops.span
_ZERO = np.float32(0)


class Rule(NamedTuple):
    shared_support: bool
    max_abs: bool
    """Choose each coefficient by its magnitude, rather than whole codes by their l1 norm."""
    keep_residual: bool
    brightest_mean: bool


class Axis(NamedTuple):
    """Where the patches lie along the rows or the columns."""

    origins: Any
    firsts: Any  # For each pixel, the first patch over it
    stops: Any  # and the one after the last
    n_pixels: Any
    n_patches: Any


class Band(NamedTuple):
    """The patches of some rows."""

    details: Any  # (n_sources, n_patches, size**2); the first source's become the fused patches
    means: Any  # (n_sources, n_patches)
    winners: Any  # (n_patches,)
    n_sources: Any
    n_patches: Any
    size: Any
    first_row: Any
    stop_row: Any


def fuse_patches(
    planes: Sequence[NDArray[np.float32]],
    dictionary: NDArray[np.float32],
    limits: Limits,
    rule: Rule,
    origins: Sequence[NDArray[np.int64]],
    n_layers: int,
) -> NDArray[np.float32]:
    """Return the fused plane and, in any further layers, each source's share of it."""
    (tops, lefts), (height, width) = origins, planes[0].shape
    n_sources, size = len(planes), height - int(tops[-1])
    coder = CudaCoder(dictionary, np.float32, limits, len(tops) * len(lefts))
    atoms, flags = on_device(dictionary, np.float32), Rule._make(map(np.int32, rule))
    images = [on_device(plane, np.float32) for plane in planes]
    axes = _axis(tops, size), _axis(lefts, size)
    fused = xp.zeros((n_layers, height, width), np.float32)
    n_together = n_sources if rule.shared_support else 1
    n_rows = coder.block_size(n_together) * n_together // (n_sources * len(lefts))
    for rows in track(spans(len(tops), max(n_rows, 1)), "Fusing"):
        n_patches = (rows.stop - rows.start) * len(lefts)
        band = Band(
            xp.empty((n_sources, n_patches, size**2), np.float32),
            xp.empty((n_sources, n_patches), np.float32),
            xp.empty(n_patches, np.int32),
            *map(np.int32, (n_sources, n_patches, size, rows.start, rows.stop)),
        )
        for source, image in enumerate(images):
            launch(gather, n_patches * TEAM, image, *axes, np.int32(source), band)
        codes = coder.encode_padded(band.details.reshape(n_together, -1, size**2))
        kept, limit = xp.empty_like(codes.coefs), np.int32(limits.n_atoms)
        launch(combine, n_patches * TEAM, codes, limit, atoms, flags, kept, band)
        n_pixels = int(tops[rows.stop - 1] - tops[rows.start] + size) * width
        for layer in range(n_layers):
            launch(average, n_pixels, band, *axes, np.int32(layer), fused[layer])
    return to_host(fused)


def _axis(origins: NDArray[np.int64], size: int) -> Axis:
    pixels = np.arange(origins[-1] + size)
    firsts, stops = np.searchsorted(origins, [pixels - size, pixels], "right")
    arrays = (on_device(each, np.int32) for each in (origins, firsts, stops))
    return Axis._make((*arrays, np.int32(len(pixels)), np.int32(len(origins))))


def gather(image: Any, rows: Axis, columns: Axis, source: int, band: Band) -> None:
    """Cut out a source's patches, and remove their means."""
    patch, is_real = team_item(band.n_patches)
    row, column = divmod(patch, columns.n_patches)
    top, left = rows.origins[band.first_row + row], columns.origins[column]
    pixels, total = at(image, top * columns.n_pixels + left), _ZERO
    for x in span(member(), band.size, TEAM):
        for y in ops.long_span(0, band.size, 1):
            # Summing differences from one pixel leaves a flat patch exactly zero.
            total += pixels[y * columns.n_pixels + x] - pixels[0]
    mean = pixels[0] + team_sum(total) / np.float32(band.size * band.size)
    if is_real:
        details = _details(band, source, patch)
        for x in span(member(), band.size, TEAM):
            for y in ops.long_span(0, band.size, 1):
                details[y * band.size + x] = pixels[y * columns.n_pixels + x] - mean
        if member() == 0:
            band.means[source * band.n_patches + patch] = mean


def combine(codes: PaddedCodes, limit: int, atoms: Any, rule: Rule, kept: Any, band: Band) -> None:
    """Fuse each patch. `kept` is scratch, for the coefficients that the rule chooses."""
    patch, is_real = team_item(band.n_patches)
    n_pixels = band.size * band.size
    winner = roughest = 0
    largest_norm = largest_energy = _ZERO
    brightest = band.means[patch]
    for source in span(0, band.n_sources, 1):
        support, code, count = _code(codes, limit, rule, band, source, patch)
        norm = energy = _ZERO
        for slot in span(0, count, 1):
            norm += abs(code[slot])
        if norm > largest_norm:
            winner, largest_norm = source, norm
        brightest = max(brightest, band.means[source * band.n_patches + patch])
        if rule.keep_residual:
            details = _details(band, source, patch)
            for pixel in span(member(), n_pixels * is_real, TEAM):
                value = details[pixel]
                for slot in span(0, count, 1):
                    value -= code[slot] * atoms[support[slot] * n_pixels + pixel]
                details[pixel] = value
                energy += value * value
            energy = team_sum(energy)
            if energy > largest_energy:
                roughest, largest_energy = source, energy

    for source in span(0, band.n_sources * is_real, 1):
        _, code, count = _code(codes, limit, rule, band, source, patch)
        for slot in span(member(), count, TEAM):
            is_kept = source == winner
            if rule.max_abs:
                is_kept = _is_largest(codes, limit, rule, band, source, patch, slot)
            kept[(source * band.n_patches + patch) * limit + slot] = (
                code[slot] if is_kept else _ZERO
            )
    cuda.syncthreads()

    mean = brightest if rule.brightest_mean else band.means[winner * band.n_patches + patch]
    for pixel in span(member(), n_pixels * is_real, TEAM):
        value = _details(band, roughest, patch)[pixel] if rule.keep_residual else _ZERO
        for source in span(0, band.n_sources, 1):
            support, _, count = _code(codes, limit, rule, band, source, patch)
            code = at(kept, (source * band.n_patches + patch) * limit)
            for slot in span(0, count, 1):
                value += code[slot] * atoms[support[slot] * n_pixels + pixel]
        _details(band, 0, patch)[pixel] = value + mean
    if is_real and member() == 0:
        band.winners[patch] = winner


def average(band: Band, rows: Axis, columns: Axis, layer: int, plane: Any) -> None:
    """Add the band's part of each pixel's mean: of the fused patches, or of a source's wins.

    One thread sums a pixel, so the order is fixed and every run gives the same bits.
    """
    y, x = divmod(thread_item(), columns.n_pixels)
    y += rows.origins[band.first_row]
    if y >= rows.n_pixels:
        return
    total = _ZERO
    for row in span(max(rows.firsts[y], band.first_row), min(rows.stops[y], band.stop_row), 1):
        for column in span(columns.firsts[x], columns.stops[x], 1):
            patch = (row - band.first_row) * columns.n_patches + column
            if layer == 0:
                pixel = (y - rows.origins[row]) * band.size + x - columns.origins[column]
                total += _details(band, 0, patch)[pixel]
            else:
                total += np.float32(band.winners[patch] == layer - 1)
    coverage = (rows.stops[y] - rows.firsts[y]) * (columns.stops[x] - columns.firsts[x])
    plane[y * columns.n_pixels + x] += total / np.float32(coverage)


@device_function
def _details(band: Band, source: int, patch: int) -> Any:
    return at(band.details, (source * band.n_patches + patch) * band.size * band.size)


@device_function
def _code(
    codes: PaddedCodes, limit: int, rule: Rule, band: Band, source: int, patch: int
) -> tuple[Any, Any, int]:
    """Return a source's atoms and coefficients for a patch, and their number."""
    own = source * band.n_patches + patch
    signal = patch if rule.shared_support else own
    return at(codes.indices, signal * limit), at(codes.coefs, own * limit), codes.counts[signal]


@device_function
def _is_largest(
    codes: PaddedCodes, limit: int, rule: Rule, band: Band, source: int, patch: int, slot: int
) -> bool:
    """Whether this is the largest coefficient on its atom; the first source wins a tie."""
    support, code, _ = _code(codes, limit, rule, band, source, patch)
    atom, magnitude = support[slot], abs(code[slot])
    for other in span(0, band.n_sources, 1):
        support, code, count = _code(codes, limit, rule, band, other, patch)
        for place in span(0, count, 1):
            rival = abs(code[place])
            if support[place] == atom and (
                rival > magnitude or (rival == magnitude and other < source)
            ):
                return False
    return True
