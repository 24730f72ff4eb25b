import os
import subprocess
import sys
from unittest import mock

import pytest

from sparsefuse._numba import jit
from sparsefuse.cli._rehearsal import rehearsing
from tests.files import save
from tests.images import thermal_pair


@pytest.fixture
def started(monkeypatch):
    """The processes that are started, with a sleeper in the place of each."""
    processes, popen = [], subprocess.Popen

    def start(command, **options):
        processes.append(popen([sys.executable, "-c", "import time; time.sleep(60)"], **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    return processes


def miss_a_kernel(is_cached=True):
    jit._announce_compilation.__wrapped__(is_cached)


@pytest.mark.skipif(not jit._IS_TESTED, reason="a newer Numba compiles in one process")
def test_the_process_starts_at_a_miss_and_ends_with_the_job(started):
    with pytest.raises(KeyboardInterrupt), rehearsing(2):
        assert not started
        miss_a_kernel()
        assert started[0].poll() is None
        raise KeyboardInterrupt
    miss_a_kernel()
    assert len(started) == 1 and started[0].returncode


@pytest.mark.parametrize(("n_threads", "is_cached"), [(1, True), (2, False)])
def test_none_starts_on_one_thread_or_without_a_cache(started, n_threads, is_cached):
    with rehearsing(n_threads):
        miss_a_kernel(is_cached)
    assert not started


def test_the_job_goes_on_if_none_can_start():
    with mock.patch("subprocess.Popen", side_effect=BlockingIOError), rehearsing(2):
        miss_a_kernel()


def test_it_compiles_all_that_a_pair_needs_but_the_sparse_stage(tmp_path):
    def run(*arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([sys.executable, "-m", *arguments], env=environment, check=True)
        return set(tmp_path.rglob("*.nbc"))

    paths = [tmp_path / f"{name}.png" for name in ("a", "b", "fused")]
    for path, image in zip(paths, thermal_pair(), strict=False):
        save(path, image)
    rehearsed = run("sparsefuse.cli._rehearsal")
    assert run("sparsefuse", "fuse", *paths[:2], "-o", paths[2], "-p", "sparse=false") == rehearsed
