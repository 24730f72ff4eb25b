"""The library leaves the process as it found it."""

import importlib.util
import platform
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
from PIL import GifImagePlugin, Image

import sparsefuse as sf
from tests.files import save
from tests.images import photograph, thermal_pair


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "gif", "webp", "pgm", "dcm"])
def test_reading_changes_no_setting(tmp_path, suffix):
    def state():
        return list(warnings.filters), Image.MAX_IMAGE_PIXELS, GifImagePlugin.LOADING_STRATEGY

    path = tmp_path / f"image.{suffix}"
    if suffix == "dcm":
        pytest.importorskip("pydicom.examples").ct.save_as(path)
    else:
        save(path, photograph())
    sf.read_image(path)  # What its libraries do on import is theirs.
    with warnings.catch_warnings():
        warnings.resetwarnings()
        before = state()
        sf.read_image(path)
        assert state() == before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="looks into glibc's allocator")
def test_the_allocator_still_maps_large_blocks():
    code = """
import ctypes, numpy as np, sparsefuse as sf
class Info(ctypes.Structure):
    _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]
(info := ctypes.CDLL(None).mallinfo2).restype = Info
sf.fuse([np.eye(9, dtype="u1")] * 2, "average")
mapped, block = info().field4, np.empty(2**24 + 2**23, "u1")
assert info().field4 - mapped >= block.nbytes
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_other_threads_see_torch_unchanged_during_a_call():
    import torch

    from sparsefuse import deep

    def state():
        cudnn = torch.backends.cudnn
        return torch.get_num_threads(), cudnn.deterministic, cudnn.conv.fp32_precision

    def in_another_thread():
        (thread := threading.Thread(target=lambda: seen.append(state()))).start()
        thread.join()

    seen, own, random = [], [], torch.get_rng_state()
    network = deep.load_densefuse()
    network.encoder[0].register_forward_hook(lambda *_: in_another_thread())
    network.encoder[0].register_forward_hook(lambda *_: own.append(torch.get_num_threads()))
    in_another_thread()
    before = state()
    with torch.autocast("cpu"):
        fused = sf.fuse(thermal_pair(), "densefuse-add", weights=network, n_threads=before[0] + 1)
    assert set(seen) == {seen[0]} and set(own) == {before[0] + 1} and state() == before
    assert torch.equal(torch.get_rng_state(), random)
    assert np.abs(fused - sf.fuse(thermal_pair(), "densefuse-add").astype(int)).max() <= 1
