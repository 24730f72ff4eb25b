import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage import data

import sparsefuse as sf
from tests.images import largest_difference, luma, photograph, psnr, read_scene, thermal_pair

torch = pytest.importorskip("torch")

from sparsefuse import deep  # noqa: E402
from sparsefuse.deep import _inference, _networks, _training  # noqa: E402
from tests import naive_deep  # noqa: E402

RULES = ["refined-densefuse", "densefuse-add", "densefuse-l1"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs torch with a CUDA GPU")
both_devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def test_weights_reproduce_the_papers_table_1():
    energies = [
        [269.2, 48.3, 42.8, 4.8, 74.2, 140.1, 10.3, 39.6],
        [142.3, 52, 43.2, 4.5, 92.4, 122.2, 9.4, 34.3],
    ]
    infrared = np.array([0.65, 0.48, 0.50, 0.52, 0.45, 0.53, 0.52, 0.54])
    assert_allclose(
        deep.refined_weights(torch.tensor(energies)), [infrared, 1 - infrared], atol=0.005
    )


def test_dead_channels_get_equal_weights():
    assert_array_equal(deep.refined_weights(deep.laplacian_energies(torch.zeros(4, 2, 5, 5))), 0.25)


def test_sobel_loss_matches_scipy_and_sees_offsets_and_checkerboards():
    error = np.random.default_rng(0).standard_normal((9, 12))
    expected = sum(np.mean(ndimage.sobel(error, axis, mode="constant") ** 2) for axis in (0, 1)) / 2
    target = torch.rand(9, 12, dtype=torch.float64)
    assert deep.SobelLoss()(target + torch.tensor(error), target).item() == pytest.approx(expected)
    for blind_spot in np.ones((9, 12)), np.indices((9, 12)).sum(axis=0) % 2 - 0.5:
        assert deep.SobelLoss()(target + torch.tensor(blind_spot), target) > 1e-3


@pytest.mark.parametrize("shape", [(2, 3, 5, 4), (1, 1, 2, 3)])
def test_the_gpus_mirror_matches_torchs_and_has_its_gradient(shape):
    maps = torch.rand(shape, dtype=torch.float64, requires_grad=True)
    assert torch.equal(_networks._Mirror.apply(maps), _networks.WHOLE.mirror(maps))
    assert torch.autograd.gradcheck(_networks._Mirror.apply, maps)


def test_the_networks_have_their_authors_sizes():
    sizes = [
        sum(p.numel() for p in kind().parameters()) for kind in (deep.DenseFuse, deep.U2Fusion)
    ]
    assert sizes == [74_193, 659_217]


@both_devices
@pytest.mark.parametrize("method", RULES)
def test_tiles_match_the_plain_network_on_the_whole_image(method, device, monkeypatch):
    monkeypatch.setitem(_inference.TILE_SIDES, device, 40)
    monkeypatch.setattr(_inference, "_MAX_KEPT_BYTES", 2**23)
    sources = [each[:121, :90] for each in (*thermal_pair(), photograph())]
    network = deep.load_densefuse()
    with torch.no_grad():  # Larger outer taps, so that a wrong halo or border shows.
        for parameter in network.parameters():
            parameter += 0.004 * torch.randn(parameter.shape, generator=torch.manual_seed(0))
    fused = sf.fuse([each / 255 for each in sources], method, weights=network, device=device)
    assert largest_difference(fused * 255, naive_deep.densefuse(network, sources, method)) < 0.02


@needs_gpu
def test_u2fusion_on_cuda_matches_the_cpus():
    torch.manual_seed(0)
    pair, network = [each / 255 for each in thermal_pair()], deep.U2Fusion()
    cpu, gpu = (sf.fuse(pair, "u2fusion", weights=network, device=each) for each in ("cpu", "cuda"))
    assert largest_difference(cpu * 255, gpu * 255) < 0.1


@pytest.mark.parametrize(
    "image", [data.camera(), data.grass()[:200], data.coins(), thermal_pair()[0]]
)
def test_the_shipped_network_returns_unseen_images(image):
    fused = sf.fuse([image / 255] * 2, "refined-densefuse") * 255
    assert psnr(fused, image) >= 45
    assert abs(np.mean(fused - image)) < 0.5


@pytest.mark.parametrize("level", [0, 0.5, 1])
def test_the_shipped_network_keeps_flat_levels(level):
    fused = sf.fuse([np.full((32, 32), float(level))] * 2, "refined-densefuse")
    assert largest_difference(fused * 255, np.full((32, 32), level * 255)) < 0.5


def test_it_returns_real_infrared_and_medical_images(shared):
    for scene in "maritime/kayak", "medical/ct-16012", "medical/mr-itk":
        for image in map(luma, read_scene(shared / "data" / scene)):
            fused = sf.fuse([image / 255] * 2, "refined-densefuse") * 255
            assert psnr(fused, image) >= 45
            assert abs(np.mean(fused - image)) < 0.5


def test_the_authors_checkpoint_reconstructs(shared):
    weights = next((shared / "checkpoints").glob("densefuse*1e2*"))
    fused = sf.fuse([photograph()] * 2, "refined-densefuse", weights=weights)
    assert np.std(fused - photograph().astype(float)) < 1


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("method", ["refined-densefuse", "u2fusion"])
def test_foreign_weight_files_are_refused_and_never_run(cli, method):
    Image.fromarray(photograph()).save("a.png")
    torch.save(Payload(), "zip.pt")
    torch.save(Payload(), "pickle.pt", _use_new_zipfile_serialization=False)
    np.savez("objects.npz", **{"encoder.0.weight": np.array([Payload()])})
    for name in "zip.pt", "pickle.pt", "objects.npz":
        result = cli(
            "fuse", "a.png", "a.png", "-o", "f.png", "-m", method, "-p", f"weights={name}", status=1
        )
        assert f"cannot read {name}" in result.stderr
    assert not Path("ran").exists()


def test_u2fusion_says_where_to_get_its_weights():
    with pytest.raises(ValueError, match=r"github\.com/hanna-xu/U2Fusion"):
        sf.fuse(thermal_pair(), "u2fusion")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(OSError, match="no usable CUDA GPU"):
        sf.fuse(thermal_pair(), "refined-densefuse", device="cuda")


def test_without_torch_the_rest_works_and_these_name_the_extra(cli):
    Image.fromarray(photograph()).save("a.png")
    code = "import sys; sys.modules['torch'] = None; from sparsefuse.cli import main; main()"

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-c", code, *arguments], capture_output=True, text=True
        )

    assert "refined-densefuse" in run("methods").stdout
    (line,) = run("fuse", "a.png", "a.png", "-o", "f.png", "-m", "densefuse-l1").stderr.splitlines()
    assert 'pip install ".[torch]"' in line


@pytest.fixture
def train(cli, device):
    Path("photos").mkdir()
    for index, strip in enumerate(np.array_split(photograph()[:48], 4, axis=1)):
        Image.fromarray(strip).save(f"photos/{index}.png")
    recipe = "--crop", 12, "--step", 8, "--batch-size", 8, "--device", device
    return lambda *more, **keywords: cli("train", "densefuse", "photos", *recipe, *more, **keywords)


def weights_in(path):
    return torch.cat([each.flatten() for each in deep.load_densefuse(path).state_dict().values()])


@both_devices
def test_training_learns_and_resumes_exactly(train, monkeypatch):
    train("-o", "whole.npz", "--epochs", 6)
    unseen = photograph()[60:]
    assert psnr(sf.fuse([unseen] * 2, "refined-densefuse", weights="whole.npz"), unseen) > 25
    assert Path("whole-loss.png").exists()

    step, calls = torch.optim.Adam.step, iter(range(1000))

    def step_until_interrupted(optimizer):
        step(optimizer)
        if next(calls) == 19:
            raise KeyboardInterrupt

    monkeypatch.setattr(torch.optim.Adam, "step", step_until_interrupted)
    monkeypatch.setattr(_training, "_SECONDS_BETWEEN_SAVES", 0)
    train("-o", "parts.npz", "--epochs", 6, status=1)
    assert "other images or settings" in train("-o", "parts.npz", "--seed", 1, status=1).stderr
    assert "Resuming" in train("-o", "parts.npz", "--epochs", 6).stderr
    assert_array_equal(weights_in("parts.npz"), weights_in("whole.npz"))


@both_devices
def test_early_stopping_keeps_the_best_epoch(train):
    train("-o", "long.npz", "--patience", 2, "--learning-rate", 0.01)
    losses = np.load("long-resume.npz")["history"][:, 1]
    assert len(losses) == losses.argmin() + 3
    train("-o", "short.npz", "--epochs", losses.argmin() + 1, "--learning-rate", 0.01)
    assert_array_equal(weights_in("long.npz"), weights_in("short.npz"))


def test_validation_images_are_not_trained_on(tmp_path):
    recipe = _training.Hyperparameters(
        crop=8, step=4, batch_size=4, learning_rate=1e-3, validation=0.3, seed=0
    )
    trainer = _training.Trainer([np.zeros((20, 20), "f4")] * 10, recipe, tmp_path / "state", "cpu")
    trained, held_out = set(trainer.crops[:, 0]), set(trainer.held_out[:, 0])
    assert (len(trained), len(held_out), trained & held_out) == (7, 3, set())


@both_devices
def test_the_callers_precision_settings_change_nothing(device):
    expected = sf.fuse(thermal_pair(), "refined-densefuse", device=device)
    rnn, before = torch.backends.cudnn.rnn, torch.backends.cudnn.rnn.fp32_precision
    rnn.fp32_precision = "ieee"  # Once it differs from convolution's, the older flags raise.
    try:
        assert_array_equal(sf.fuse(thermal_pair(), "refined-densefuse", device=device), expected)
    finally:
        rnn.fp32_precision = before


def test_tensors_that_require_a_gradient_are_read():
    arrays = [each / 255 for each in thermal_pair()]
    tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
    assert_array_equal(sf.fuse(tensors), sf.fuse(arrays))
    assert_array_equal(sf.omp(*tensors).toarray(), sf.omp(*arrays).toarray())
    assert sf.score(tensors, tensors[0], "qabf") == sf.score(arrays, arrays[0], "qabf")
