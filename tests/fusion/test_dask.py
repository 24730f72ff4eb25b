"""Dask arrays, and batches on a real cluster of two worker processes."""

import importlib.util
import os
import signal
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sparsefuse as sf
from tests.images import TILEABLE, largest_difference, read_scene, scene
from tests.workflows.test_batch import assert_same_folders, save_many

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def chunked(images, side=100):
    return [da.from_array(image, chunks=(side, side, 2)[: image.ndim]) for image in images]


@pytest.mark.parametrize("task", ["focus", "infrared"])
@pytest.mark.parametrize("method", [*TILEABLE, "nsst"])
def test_the_result_is_lazy_and_matches_numpys(method, task):
    if "densefuse" in method and not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    sources = scene(task, (90, 110) if "densefuse" in method else (210, 260))
    options = TILEABLE.get(method, {})
    size = len(sources[0]) // 2 if method in TILEABLE else None
    lazy = sf.fuse(chunked(sources), method, tile_size=size, **options)
    expected = sf.fuse(sources, method, **options)
    assert (lazy.shape, lazy.dtype, lazy.chunksize[1]) == (expected.shape, expected.dtype, 100)
    assert largest_difference(lazy.compute(), expected) <= 1


def test_a_large_raw_pair_from_zarr_and_back(tmp_path):
    zarr = pytest.importorskip("zarr")
    thermal, visible = scene("infrared", (1100, 1300))
    sources = [thermal * np.uint16(3) + 7000, visible]
    for index, image in enumerate(sources):
        zarr.save_array(tmp_path / f"{index}.zarr", image)
    stored = [zarr.open_array(tmp_path / f"{index}.zarr") for index in range(2)]
    sf.fuse(map(da.from_zarr, stored), tile_size=400).to_zarr(tmp_path / "fused.zarr")
    expected = sf.fuse(sources)
    assert largest_difference(zarr.load(tmp_path / "fused.zarr"), expected) <= 1
    assert largest_difference(sf.fuse(stored, tile_size=400), expected) <= 1


def test_gaps_scales_and_transforms():
    thermal, visible = (each * np.float32(9) for each in scene("infrared", (150, 200)))
    masked = np.ma.array(thermal, mask=np.indices(thermal.shape)[1] > 120)
    shift = np.array([[1, 0.02, 30.5], [-0.02, 1, -9], [0, 0, 1]])
    rig = sf.Transform(np.array([shift, np.eye(3)]), [(200, 150)] * 2, 1)
    for options in {}, {"transform": rig}:
        lazy = sf.fuse([chunked([masked], 40)[0], visible + 50], tile_size=64, **options)
        expected = sf.fuse([masked, visible + 50], **options)
        assert largest_difference(lazy.compute(), expected) < 9


def test_a_corner_reads_only_the_chunks_near_it():
    read = set()

    def chunk(block_id):
        read.add(block_id)
        return np.full((500, 500), 9, np.uint8)

    image = da.map_blocks(chunk, chunks=((500,) * 8,) * 2, meta=np.zeros((0, 0), np.uint8))
    fused = sf.fuse([image, image], "laplacian", task="infrared", tile_size=500)
    assert read == {(0, 0), (0, 7), (7, 0), (7, 7)}  # In search of a border
    read.clear()
    assert (fused[:9, :9].compute() == 9).all()
    assert max(map(max, read)) <= 2


def test_chunks_are_not_held_until_the_range_is_known():
    from dask.callbacks import Callback

    class Peak(Callback):
        most = 0

        def _posttask(self, key, result, graph, state, worker):
            held = (x.shape == (256, 256) for x in state["cache"].values() if type(x) is np.ndarray)
            self.most = max(self.most, sum(held))

    image = da.random.default_rng(0).integers(7000, 8000, (256 * 40, 512), "u2", chunks=256)
    with Peak() as peak:
        sf.fuse([image, image + 1], "average", tile_size=256).sum().compute(scheduler="sync")
    assert peak.most < image.npartitions


def test_a_real_pair_that_only_looks_misaligned_is_fused(shared):
    pair = read_scene(shared / "data/lytro/19")
    assert_array_equal(sf.fuse(chunked(pair)).compute(), sf.fuse(pair))


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        yield cluster


def kill_a_worker_when(cluster, condition):
    pid = next(iter(cluster.workers.values())).pid

    def watch():
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.002)
        os.kill(pid, signal.SIGKILL)

    (thread := threading.Thread(target=watch)).start()
    return thread


def test_a_batch_survives_a_killed_worker(cli, cluster):
    save_many(40)
    Path("vi/7.png").write_text("damaged")
    cli("batch", "ir", "vi", "-o", "calm", status=1)
    n_done = []

    def is_under_way():
        n_done.append(len(list(Path("out").glob("*.png"))))
        return n_done[-1] >= 3

    killer = kill_a_worker_when(cluster, is_under_way)
    command = "batch", "ir", "vi", "-o", "out", "--scheduler", cluster.scheduler_address
    result = cli(*command, status=1)
    killer.join()
    assert 3 <= n_done[-1] < 39
    assert result.stdout.endswith(", 1 failed\n")
    assert "Failed: 7: cannot read" in result.stderr
    assert_same_folders("out", "calm")
    assert cli(*command, status=1).stdout == "0 fused, 39 up to date, 1 failed\n"


def test_an_array_survives_a_killed_worker(cluster):
    sources = scene("infrared", (600, 700))
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        lazy = sf.fuse([each.persist() for each in chunked(sources, 200)], tile_size=100)
        assert largest_difference(lazy.compute(), sf.fuse(sources)) <= 1
        future = client.compute(sf.fuse(chunked(sources, 200), tile_size=100))
        was_done = []

        def is_under_way():
            was_done.append(future.done())
            return any("reducing" in str(key) for key in client.who_has())

        kill_a_worker_when(cluster, is_under_way).join()
        assert not was_done[-1]
        assert largest_difference(future.result(), sf.fuse(sources)) <= 1


def test_no_scheduler_is_one_clear_error(cli, monkeypatch):
    monkeypatch.setattr("sparsefuse.workflows._batch._CONNECT_SECONDS", 0.2)
    save_many(1)
    with socket.socket() as closed:  # Ours, and never listening
        closed.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*closed.getsockname())
        result = cli("batch", "ir", "vi", "-o", "out", "--scheduler", address, status=1)
    assert f"cannot reach a Dask scheduler at {address}" in result.stderr


def test_annotations_reach_the_graph():
    import dask

    with dask.annotate(priority=3):
        sources = [da.from_array(each, 64) + 0 for each in scene("infrared", (128, 128))]
    with dask.annotate(retries=2):
        fused = sf.fuse(sources, task="infrared")
    annotations = [layer.annotations for layer in fused.dask.layers.values()]
    assert {"priority": 3} in annotations
    assert all(annotations)
    assert {"retries": 2} in annotations
