"""Where a report's files go."""

import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparsefuse.image import Image, Metadata
from sparsefuse.io._datasets import SceneFiles
from sparsefuse.workflows._outputs import Outputs

_ORIGIN = "compare"
_TEXTS = "index.html", "run.json", "scores.csv", "summary.md", "summary.tex"
_PICTURES = "figures/*.png", "fused/*/*.png", "fused/*/*.tif", "views/*/*.png"


class ReportFolder:
    """The `save` methods return a path relative to it."""

    def __init__(self, path: Path, inputs: Sequence[Path], overwrite: bool) -> None:
        for each in inputs:
            if each.resolve().is_relative_to(path.resolve()):
                raise OSError(f"will not write into {path}: it holds the input {each}")
        self.path, self._outputs, self._written = (
            path,
            Outputs(inputs, overwrite, path),
            set[Path](),
        )

    def check(self, scenes: Sequence[SceneFiles], labels: Sequence[str]) -> None:
        """Refuse, before any work, to replace what may not be."""
        names = {each.name for each in scenes}
        kinds = ["truth", *(f"result-{label}" for label in labels)]
        folders = {"figures", *map(_folder_name, [*labels, *kinds])}
        pictures = [
            path
            for path in self._pictures()
            if path.stem in names
            and (path.parent.name in folders or path.parent.name.startswith("source-"))
        ]
        for path in *map(self.path.joinpath, _TEXTS), *pictures:
            self._outputs.check(path, "move it or name another folder", makes_folder=True)

    def save_result(self, label: str, scene: str, image: Image) -> str:
        suffix = ".png" if image.dtype.name in ("uint8", "uint16") else ".tif"
        bare = image.replace(metadata=Metadata())  # A report is made to be passed on.
        return self._save(f"fused/{_folder_name(label)}/{scene}{suffix}", bare)

    def save_view(self, kind: str, scene: str, pixels: Any) -> str:
        return self._save(f"views/{_folder_name(kind)}/{scene}.png", pixels)

    def save_figure(self, scene: str, pixels: Any) -> str:
        return self._save(f"figures/{scene}.png", pixels)

    def finish(self, texts: Mapping[str, str]) -> None:
        """Write the tables and the page, and delete the pictures of earlier runs."""
        for name, text in texts.items():
            with self._outputs.open(self.path / name, _ORIGIN) as file:
                file.write(text.encode(errors="backslashreplace"))  # Names need not be Unicode.
        # By inode, as a disk that ignores letter case may list a picture by an earlier spelling.
        written = {path.stat().st_ino for path in self._written}
        for path in self._pictures():
            if path.stat().st_ino not in written:
                self._outputs.remove(path, _ORIGIN)

    def _save(self, relative: str, image: Any) -> str:
        self._outputs.write_image(self.path / relative, image, _ORIGIN)
        self._written.add(self.path / relative)
        return relative

    def _pictures(self) -> list[Path]:
        return [path for pattern in _PICTURES for path in self.path.glob(pattern) if path.is_file()]


def _folder_name(label: str) -> str:
    return urllib.parse.quote(label, safe=" +=,()").replace(".", "%2E")
