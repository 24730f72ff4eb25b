"""What `sf.reuse_memory` is worth to a fresh process."""

import subprocess
import sys

from _common import DATA, heading, row

LOOP = """
import sys, timeit, sparsefuse as sf
from pathlib import Path
scene, method, reuses = sys.argv[1:]
if reuses == "True":
    sf.reuse_memory()
pair = [sf.read_image(path) for path in sorted(Path(scene).iterdir())]
print(min(timeit.repeat(lambda: sf.fuse(pair, method), number=1, repeat=30)) * 1e3)
"""


def milliseconds(scene, method, reuses):
    command = [sys.executable, "-c", LOOP, DATA / scene, method, str(reuses)]
    return min(float(subprocess.check_output(command)) for _ in range(3))


if __name__ == "__main__":
    heading("Pair", "Method", "With it, ms", "Without", "Ratio")
    for scene, method in ("tno/09", "auto"), ("lytro/05", "auto"), ("tno/09", "laplacian"):
        reusing, plain = (milliseconds(scene, method, each) for each in (True, False))
        row(scene, f"`{method}`", reusing, plain, plain / reusing)
