"""Seconds that a command takes: the first time, when it compiles its kernels, and from then on."""

import argparse
import os
import tempfile
from pathlib import Path

from _common import DATA, heading, row, run, source_paths


def jobs(folder):
    image, volumes = ("-o", folder / "result.png"), DATA / "volumes/STS_002"
    return {
        "infrared": ("fuse", *source_paths("vifb/fight"), *image),
        "focus": ("fuse", *source_paths("lytro/01"), *image),
        "medical": ("fuse", *source_paths("medical/pet-25040"), *image),
        "stack": ("fuse", DATA / "stacks/damselfly", *image),
        "demo": ("demo", "-o", folder / "demo"),
        "denoise": ("denoise", DATA / "denoising/house.png", *image),
        "volumes": ("fuse", volumes / "PET", volumes / "CT", "-o", folder / "result.nii"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=jobs(Path()), help="default: all")
    names = parser.parse_args().jobs or jobs(Path())
    print(f"{os.process_cpu_count()} cores")
    heading("Job", "First run, s", "Later runs, s")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            # An installed package has its bytecode already.
            environment = {"NUMBA_CACHE_DIR": f"{folder}/cache", "PYTHONDONTWRITEBYTECODE": ""}
            first, *later = (run(*jobs(Path(folder))[name], **environment)[0] for _ in range(3))
        row(name, first, min(later))


if __name__ == "__main__":
    main()
