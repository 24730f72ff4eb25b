"""Finding the scenes of a dataset, and pairing the files of folders."""

import itertools
import logging
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from sparsefuse._errors import OptionError
from sparsefuse.io._folders import dicom_files, images_among, natural_order, stem_of
from sparsefuse.io._format import RAW_SUFFIXES, format_to_read, suffix_of
from sparsefuse.io._radiometric import is_radiometric
from sparsefuse.io._receipts import receipts_of

_logger = logging.getLogger("sparsefuse")

_FIRST = {
    "a",
    "ir",
    "inf",
    "infrared",
    "thermal",
    "lwir",
    "mwir",
    "nir",
    "tir",
    "ct",
    "pet",
    "spect",
}
_SECOND = {"b", "vi", "vis", "visible", "rgb", "color", "colour", "mri", "mr"}
_TRUTH = {"truth", "gt", "groundtruth"}


class SceneFiles(NamedTuple):
    name: str
    sources: list[Path]
    truth: Path | None = None
    is_stack_file: bool = False
    """Whether the sources are one file of many planes, or one set of such files."""
    is_radiometric: bool = False
    """Whether they are one thermal camera's file."""


class Dataset(NamedTuple):
    scenes: list[SceneFiles]
    unordered: Sequence[str] = ()
    """The two sides' names, if nothing says which is the infrared, CT or PET one."""


def find_scenes(paths: Sequence[Path], first: str | None = None) -> Dataset:
    """Read a folder of scenes, two sibling folders, one scene's folder, or its files in order."""
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no {path}")
    if len(paths) > 1:
        if any(path.is_dir() for path in paths):
            raise OptionError("give one dataset folder, or the image files of one scene")
        return Dataset([SceneFiles(paths[0].stem, list(paths))])
    (root,) = paths
    if not root.is_dir():
        raise OptionError(f"{root} is one file; give a dataset folder, or all of a scene's images")
    files = files_by_name(root)
    if scene := _scene(root.resolve().name, files):
        name_unmatched(set(files.values()) - {*scene.sources, scene.truth})
        return Dataset([scene])

    folders = sorted((path for path in root.iterdir() if _is_visible(path)), key=natural_order)
    contents = {folder: found for folder in folders if (found := files_by_name(folder))}
    if not contents:
        return _sides(
            root, {path: {key(root.resolve().name): path} for path in files.values()}, first
        )
    scenes = {folder: _scene(folder.name, found) for folder, found in contents.items()}
    # Two folders of numbered files may be two stacks, or the two sides of many scenes.
    is_numbered = not any("a" in found for found in contents.values())
    has_sides = first or any(_words(folder) & (_FIRST | _SECOND) for folder in contents)
    if not any(scenes.values()) or (is_numbered and has_sides):
        return _sides(root, contents, first)
    if is_numbered and len(contents) == 2:
        _logger.info("Reading each folder as one stack. If they are two sides, give --first.")
    used = [path for scene in scenes.values() if scene for path in (*scene.sources, scene.truth)]
    name_unmatched(
        path for found in contents.values() for path in found.values() if path not in used
    )
    return Dataset([scene for scene in scenes.values() if scene])


def find_pairs(folders: Sequence[Path]) -> list[SceneFiles]:
    if not (scenes := pair_files(list(map(files_by_name, folders)))):
        raise ValueError(
            "the folders share no file names, and their numbers neither match nor take turns; "
            "check for a missing file, or name them alike"
        )
    return scenes


def find_stacks(root: Path) -> list[SceneFiles]:
    """Read each folder in `root` as the sources of one scene, and each file of several too."""
    folders = sorted(filter(_is_visible, _contents(root)), key=natural_order)
    folders = [each for each in folders if not _holds_results(each)]
    if len(folders) == 2 and any(_words(folder) & (_FIRST | _SECOND) for folder in folders):
        raise OptionError(f"{root} seems to hold two sides; give those two folders, in order")
    scenes = [
        SceneFiles(folder.name, [path for name, path in files.items() if name != "truth"])
        for folder in folders
        if (files := files_by_name(folder))
    ]
    scenes += _stack_files(root)
    if not scenes:
        raise ValueError(
            f"found no folders of images in {root}, nor files that hold a stack, nor radiometric "
            "JPEGs; for pairs, give two folders, and for one stack use `sparsefuse fuse`"
        )
    firsts: dict[str, SceneFiles] = {}
    for scene in scenes:
        first = firsts.setdefault(key(scene.name), scene)
        if first is not scene and (scene.is_stack_file or scene.is_radiometric):
            kind = "stacks" if scene.is_stack_file else "results"
            raise ValueError(
                f"the {kind} of {first.sources[0]} and {scene.sources[0]} have the same name; "
                "remove or rename one"
            )
    return scenes


def find_studies(root: Path) -> list[SceneFiles]:
    """Read each folder in `root` as one DICOM study."""
    folders = sorted(filter(_is_visible, _contents(root)), key=natural_order)
    studies = [x for x in folders if any(dicom_files(x, at_any_depth=True)) and not _has_results(x)]
    if not studies:
        raise ValueError(f"found no folders of DICOM files in {root}, for --series to pick from")
    return [SceneFiles(each.name, [each]) for each in studies]


def _has_results(folder: Path) -> bool:
    """Whether all that it holds is ours, as in an output folder among the studies."""
    return all(_is_result(each) for each in folder.iterdir() if not each.name.startswith("."))


def _stack_files(root: Path) -> list[SceneFiles]:
    scenes, seen, single, unreadable = [], set[Path](), [], []
    for path in images_among(root.iterdir()):
        if path.resolve() in seen or _is_result(path):
            continue
        try:
            if is_radiometric(path):
                scenes.append(SceneFiles(stem_of(path), [path], is_radiometric=True))
                continue
            members = format_to_read(path).stack_files(path)
        except Exception:  # Decoders raise many kinds. Among stacks, it fails in its turn.
            unreadable.append(SceneFiles(stem_of(path), [path], is_stack_file=True))
            continue
        if not members:
            single.append(path)
            continue
        seen |= members
        others = sorted(members - {path.resolve()})
        scenes.append(SceneFiles(stem_of(path), [path, *others], is_stack_file=True))
    if scenes:
        name_unmatched(single)
    return scenes and scenes + unreadable


def key(name: str) -> str:
    """What two names share if they differ only in letter case, or in how accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


def files_by_name(folder: Path) -> dict[str, Path]:
    """Return the folder's images by the `key` of their stem."""
    files: dict[str, Path] = {}
    for path in images_among(_contents(folder)):
        if (other := files.setdefault(key(stem_of(path)), path)) != path:
            require_no_raw_twins([other, path])
            raise ValueError(f"{other} and {path} have the same name; remove or rename one")
    return files


def require_no_raw_twins(paths: Sequence[Path]) -> None:
    """Cameras can save each shot twice."""
    raws = {x.parent / key(x.stem): x for x in paths if suffix_of(x) in RAW_SUFFIXES.split()}
    for path in paths:
        if (raw := raws.get(path.parent / key(path.stem), path)) != path:
            kinds = " or ".join(str(path.parent / f"*{each.suffix}") for each in (raw, path))
            raise ValueError(
                f"{raw} and {path} are one shot, saved twice; give `fuse` one kind, as in {kinds}, "
                "or move one kind to another folder"
            )


def pair_files(sides: Sequence[dict[str, Path]]) -> list[SceneFiles]:
    """Match the results of `files_by_name`, and name the files that are left over."""
    is_renamed = not set(sides[0]).intersection(*sides)
    if is_renamed and not (sides := _by_number(sides) or _by_turns(sides)):
        return []
    common = [name for name in sides[0] if all(name in side for side in sides)]
    if is_renamed:
        example = " with ".join(side[common[0]].name for side in sides)
        _logger.info("Pairing files by their numbers, such as %s.", example)
    name_unmatched(side[name] for side in sides for name in side.keys() - common)
    return [SceneFiles(stem_of(sides[0][name]), [side[name] for side in sides]) for name in common]


def last_number(name: str) -> str | None:
    digits = re.findall(r"\d+", name)
    return str(int(digits[-1])) if digits else None


def _by_number(sides: Sequence[dict[str, Path]]) -> list[dict[str, Path]]:
    """As in IR7 and VIS7. Numbers that only overlap may be two counters that are out of step."""
    numbered = [
        {number: path for name, path in side.items() if (number := last_number(name))}
        for side in sides
    ]
    fewest = min(numbered, key=len).keys()
    is_unique = list(map(len, numbered)) == list(map(len, sides))
    ends = {(min(x, key=int), max(x, key=int)) for x in numbered if x}
    is_in_step = len(ends) == 1 or all(fewest <= x.keys() for x in numbered)
    return numbered if is_unique and fewest and is_in_step else []


def _by_turns(sides: Sequence[dict[str, Path]]) -> list[dict[str, Path]]:
    """As from one counter for both cameras: FLIR0001 and FLIR0002, then FLIR0003 and FLIR0004."""
    if len({len(side) for side in sides}) > 1 or len(sides[0]) < 2:
        return []
    names = [
        name for group in zip(*sides, strict=True) for name in sorted(group, key=natural_order)
    ]
    if names != sorted(names, key=natural_order):
        return []
    return [dict(zip(sides[0], side.values(), strict=True)) for side in sides]


def name_unmatched(paths: Iterable[Path]) -> None:
    for path in sorted(paths, key=natural_order):
        _logger.warning("Unmatched, and left out: %s", path)


def _scene(name: str, files: dict[str, Path]) -> SceneFiles | None:
    """Read `a`, `b`, ... or numbers from `00`, and `truth`."""
    letters = list(itertools.takewhile(files.__contains__, string.ascii_lowercase))
    for stems in letters, [stem for stem in files if stem.isdecimal() and "00" in files]:
        if len(stems) >= 2:
            return SceneFiles(name, [files[stem] for stem in stems], files.get("truth"))
    return None


def _sides(root: Path, contents: dict[Path, dict[str, Path]], first: str | None) -> Dataset:
    """Pair two folders, or two files, and put the infrared, CT or PET side first."""
    truths = next((found for side, found in contents.items() if _words(side) & _TRUTH), {})
    sides = [side for side in contents if not _words(side) & _TRUTH]
    leanings = {side: bool(_words(side) & _SECOND) - bool(_words(side) & _FIRST) for side in sides}
    if first is not None:
        named = [
            side for side in sides if key(Path(first).name) in (key(side.name), key(side.stem))
        ]
        if not named:
            raise OptionError(f"--first must be one of {', '.join(side.name for side in sides)}")
        leanings[named[0]] = -2
    if len(sides) > 2 and len(known := [side for side in sides if leanings[side]]) == 2:
        name_unmatched(set(sides) - set(known))
        sides = known
    if len(sides) != 2:
        raise ValueError(
            f"found no scenes in {root}: it must hold SCENE/a.* and b.*, or SCENE/00.*, 01.* and "
            "so on, or two folders such as ir/ and vi/, or one pair"
        )
    sides.sort(key=leanings.__getitem__)
    scenes = pair_files([contents[side] for side in sides])
    if not scenes:
        raise ValueError(
            f"no file in {sides[0]} has the name of one in {sides[1]}; name them alike"
        )
    if sides[0].is_file():
        scenes = [SceneFiles(root.resolve().name, sides)]
    scenes = [scene._replace(truth=truths.get(key(scene.name))) for scene in scenes]
    is_ordered = leanings[sides[0]] < leanings[sides[1]]
    if not is_ordered and all(scene.name.isdecimal() for scene in scenes):
        _logger.info("Pairing %s with %s. If each is a stack, number its frames from 00.", *sides)
    return Dataset(scenes, () if is_ordered else [side.name for side in sides])


def _words(path: Path) -> set[str]:
    name = path.name if path.is_dir() else path.stem
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _holds_results(folder: Path) -> bool:
    return any(map(_is_result, images_among(folder.iterdir())))


def _is_result(path: Path) -> bool:
    return any(each.exists() for each in receipts_of(path))


def _contents(folder: Path) -> Iterable[Path]:
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}")
    return folder.iterdir()


def _is_visible(path: Path) -> bool:
    return path.is_dir() and not path.name.startswith((".", "__MACOSX"))
