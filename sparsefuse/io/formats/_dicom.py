"""DICOM, behind the `medical` extra."""

import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from sparsefuse._errors import OptionError
from sparsefuse._threads import map_blocks
from sparsefuse.image import Image
from sparsefuse.io._format import Limits
from sparsefuse.io._volumes import VolumeFormat
from sparsefuse.io.dicom._derived import derived
from sparsefuse.io.dicom._series import read_series
from sparsefuse.io.dicom._study import header_of, only, series_in

_N_WRITERS = 4  # They only wait for the disk.


class Dicom(VolumeFormat):
    """A file, or a folder with one series."""

    signature = b".{128}DICM"
    max_side = 2**16 - 1
    writes_folders = True

    def read(self, path: Path, limits: Limits) -> Iterator[Image]:
        headers = only(series_in(path), path).headers if path.is_dir() else {path: header_of(path)}
        yield read_series(headers, limits, str(path))

    def admit(self, image: Image) -> None:
        if not image.metadata.dicom:
            raise OptionError(
                f"a DICOM result joins its reference's study, but {image.name or 'the image'} is "
                "not DICOM; pick a source that is with --reference, or name a .nii.gz output"
            )

    def write(self, file: IO[bytes], image: Image) -> None:
        if math.prod(image.outer_shape) > 1:
            raise ValueError("a DICOM volume is a folder, so cannot go into an open file")
        next(derived(image)).save_as(file, enforce_file_format=True)

    def write_folder(self, folder: Path, image: Image) -> None:
        def encode(dataset: Any) -> tuple[int, io.BytesIO]:
            dataset.save_as(content := io.BytesIO(), enforce_file_format=True)
            return dataset.InstanceNumber, content

        def save(numbered: tuple[int, io.BytesIO]) -> None:
            with (folder / f"{numbered[0]:06d}.dcm").open("xb") as file:
                file.write(numbered[1].getbuffer())
                file.flush()
                os.fsync(file.fileno())

        list(map_blocks(save, map(encode, derived(image)), _N_WRITERS))
