import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparsefuse as sf

CODE = """
import logging, numpy as np; logging.basicConfig(level="INFO")
from sparsefuse.image._luma import luma, Window
print(luma(np.full((1, 1), 51, "u1"), Window(0, 102))[0, 0])
"""


def run(folder, **environment):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    command = [sys.executable, "-c", CODE]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(done.stdout), done.stderr


def test_first_run_says_that_it_compiles_and_the_second_does_not(tmp_path):
    assert "Compiling" in run(tmp_path)[1]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    assert run(tmp_path) == (0.5, "")
    assert written and all(path.stat().st_mtime_ns == time for path, time in written.items())


@pytest.mark.parametrize(("suffix", "size"), [("nbi", 0), ("nbi", 40), ("nbc", 0), ("nbc", 999)])
def test_a_cut_off_cache_file_is_compiled_again(tmp_path, suffix, size):
    run(tmp_path)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, size)
    assert run(tmp_path)[0] == 0.5
    assert path.stat().st_size > size


def test_an_edit_to_any_kernels_file_leaves_no_stale_code(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "data")
    shutil.copytree(Path(sf.__file__).parent, tmp_path / "sparsefuse", ignore=ignored)
    run(tmp_path)
    with (tmp_path / "sparsefuse/_numba/simd.py").open("a") as file:
        file.write("# Edited\n")
    assert "Compiling" in run(tmp_path)[1]
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
