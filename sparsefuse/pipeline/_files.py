"""Fusing files."""

import logging
from collections.abc import Sequence
from typing import Any

from sparsefuse._threads import map_blocks
from sparsefuse.io._files import FilePath, check_output
from sparsefuse.io._read import read_image
from sparsefuse.io._write import image_format, storable_dtype, write_image
from sparsefuse.methods._table import create_method
from sparsefuse.pipeline._fuse import fuse_sources
from sparsefuse.pipeline._sources import Sources

_logger = logging.getLogger("sparsefuse")


def fuse_files(
    paths: Sequence[FilePath],
    output: FilePath,
    method: str,
    method_options: dict[str, Any],
    *,
    task: str | None = None,
    n_threads: int | None = None,
    device: str = "cpu",
) -> None:
    image_format(output)
    option_files = [value for value in method_options.values() if isinstance(value, str)]
    check_output(output, [*paths, *option_files])
    chosen = create_method(method, method_options, device)
    images = list(map_blocks(read_image, paths, n_threads))
    sources = Sources(images, names=[str(path) for path in paths], task=task, n_threads=n_threads)
    if task is None:
        _logger.info("Task: %s (detected; set another with --task).", sources.task)
    dtype = storable_dtype(output, sources.dtype)
    if dtype != sources.dtype:
        _logger.info("Writing %s, as this format cannot hold %s; TIFF can.", dtype, sources.dtype)
    write_image(output, fuse_sources(sources, chosen, device, dtype))
