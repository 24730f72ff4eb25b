import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import sparsefuse as sf
from sparsefuse._numba import jit

CODE = """
import logging, numpy as np; logging.basicConfig(level="INFO")
from sparsefuse.image._luma import luma, Window
print(luma(np.full((1, 1), 51, "u1"), Window(0, 102))[0, 0])
"""


def run(folder, code=CODE, **environment):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    command = [sys.executable, "-c", code]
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
    assert [each.stat().st_size > size for each in tmp_path.rglob(f"*.{suffix}")] == [True]


def test_an_edit_to_any_kernels_file_leaves_no_stale_code(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "data")
    shutil.copytree(Path(sf.__file__).parent, tmp_path / "sparsefuse", ignore=ignored)
    run(tmp_path)
    with (tmp_path / "sparsefuse/_numba/simd.py").open("a") as file:
        file.write("# Edited\n")
    assert "Compiling" in run(tmp_path)[1]
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_a_newer_numba_keeps_its_own_compiler(tmp_path):
    newer = "import numba; numba.version_info = numba.version_info._replace(short=(9, 0))"
    check = "import sys; assert 'sparsefuse._numba.compiler' not in sys.modules"
    for _ in "compiled", "cached":
        assert run(tmp_path, newer + CODE + check)[0] == 0.5


def test_signatures_that_are_saved_at_once_do_not_share_a_file(tmp_path):
    """Neither process has seen the other's entry in the index."""
    run(tmp_path)
    next(tmp_path.rglob("*.nbi")).unlink()
    run(tmp_path, CODE.replace('"u1"', '"u2"'))
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_a_subroutine_may_have_inner_functions_and_call_others():
    @jit.inlined
    def doubled(value):
        return 2 * value

    @jit.subroutine
    def shifted(values, index):
        def at(offset):
            return values[index + offset]

        return doubled(at(0)) + at(1)

    @numba.njit(**jit._OPTIONS)
    def fill(values):
        values[0] = shifted(values, 1)

    fill(values := np.arange(3))
    assert values[0] == 4


@pytest.mark.skipif(not jit._IS_TESTED, reason="tests our own passes")
def test_a_loop_that_chooses_between_loaded_values_is_vectorised():
    def choose(rivals, values, out):
        for x in range(len(out)):
            value, kept = values[x], out[x]
            out[x] = value if rivals[x] > 0 else kept

    compiled = numba.njit(**jit._OPTIONS)(choose)
    compiled(*np.zeros((3, 1), "f4"))
    assert "vector.body" in compiled.inspect_llvm(compiled.signatures[0])
