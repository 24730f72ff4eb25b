"""From the folders and the `--series` that a user gives to the series to read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sparsefuse._errors import OptionError
from sparsefuse.image import Image
from sparsefuse.io._files import reading
from sparsefuse.io._folders import dicom_files, is_dicomdir
from sparsefuse.io._format import Limits
from sparsefuse.io.dicom._series import read_series
from sparsefuse.io.dicom._study import Series, listed, only, picked, series_in


class Chosen(NamedTuple):
    series: Series
    path: Path
    """The folder by which options may name it."""
    name: str

    def read(self, limits: Limits) -> Image:
        with reading(self.name):
            image = read_series(self.series.headers, limits, self.name)
        return image.replace(path=self.path, name=self.name)


def with_series(
    paths: Sequence[Path], choices: Sequence[str], may_be_alone: bool = False
) -> list[Path | Chosen]:
    """Put series in the place of DICOM folders. One study takes all the choices; several, one each.

    A DICOMDIR stands for its folder, whose files are a surer guide than its index.
    """
    paths = [each.parent if is_dicomdir(each) else each for each in paths]
    found = {
        x: series_in(x) for x in set(paths) if x.is_dir() and any(dicom_files(x, bool(choices)))
    }
    studies = [at for at, path in enumerate(paths) if path in found]
    if len(studies) not in (1, len(choices)):
        studies = [at for at in studies if len(found[paths[at]]) > 1]
    if choices and len(studies) not in (1, len(choices)):
        raise OptionError(
            f"give one --series for each of the {len(studies)} studies, in their order"
            if studies
            else "--series picks from a folder with several DICOM series, and no source is one"
        )
    sources: list[Path | Chosen] = []
    for at, path in enumerate(paths):
        if not (study := found.get(path)):
            sources.append(path)
        elif choices and at in studies:
            for which in choices if len(studies) == 1 else [choices[studies.index(at)]]:
                series = picked(study, which, path)
                label = " ".join(filter(None, [series.modality, "series", series.number]))
                folder = Path(os.path.commonpath([each.parent for each in series.headers]))
                sources.append(Chosen(series, folder, f"{path} ({label})"))
        elif len(paths) == 1 and len(study) > 1 and not may_be_alone:
            raise ValueError(listed(f"{path} holds {len(study)} series; pick with --series", study))
        else:
            sources.append(Chosen(only(study, path), path, str(path)))
    return sources
