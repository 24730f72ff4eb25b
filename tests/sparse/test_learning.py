"""What holds for every learner."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse

import sparsefuse as sf
from sparsefuse.sparse.learning._training_set import training_set
from tests.images import photograph
from tests.sparse.test_omp import planted, problem

BRIEFLY = {"ksvd": {"n_iterations": 6}, "online": {"n_steps": 6}, "sae": {"n_steps": 6}}
SIGNALS = np.random.default_rng(0).standard_normal((700, 10)).astype(np.float32)
every_method = pytest.mark.parametrize("method", BRIEFLY)


def learn(signals, method, n_atoms=12, **options):
    return sf.learn_dictionary(signals, n_atoms, method=method, **BRIEFLY[method] | options)


def share_found(truth, atoms):
    return np.mean(np.abs(truth @ atoms.T).max(axis=1) > 0.99)


@pytest.mark.parametrize("options", [{}, {"method": "online", "penalty": 0.5, "n_steps": 150}])
@pytest.mark.parametrize(("n_features", "n_atoms", "length"), [(20, 50, 3), (32, 48, 4)])
def test_a_planted_dictionary_is_found(options, n_features, n_atoms, length):
    """The K-SVD paper finds about nine atoms in ten."""
    _, truth = problem(n_features=n_features, n_atoms=n_atoms)
    signals = planted(1500, n_atoms, length) @ truth
    trials = [sf.learn_dictionary(signals, n_atoms, random_state=x, **options) for x in range(3)]
    assert np.mean([share_found(truth, each) for each in trials]) >= 0.85


@pytest.mark.parametrize("options", [{"n_nonzero_coefs": 3}, {"method": "online", "n_steps": 150}])
def test_planted_non_negative_atoms_are_found(options):
    rng = np.random.default_rng(0)
    truth = rng.random((30, 40)) * (rng.random((30, 40)) < 0.25)
    truth /= np.linalg.norm(truth, axis=1, keepdims=True)
    signals = np.abs(planted(1500, 30, 3)) @ truth + rng.normal(0, 0.01, (1500, 40))
    atoms = sf.learn_dictionary(signals, 30, positive=True, positive_atoms=True, **options)
    assert atoms.min() >= 0
    assert share_found(truth, atoms) >= 0.85


@pytest.mark.parametrize("method", ["ksvd", "online"])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("signals", [SIGNALS, -np.abs(SIGNALS)])
def test_atoms_stay_non_negative_whatever_the_signals(method, positive, signals):
    atoms = learn(signals, method, positive=positive, positive_atoms=True)
    assert atoms.min() >= 0
    assert_allclose(np.linalg.norm(atoms, axis=1), 1, rtol=1e-6)


@every_method
@pytest.mark.parametrize(
    "signals",
    [
        np.zeros((5, 7)),
        np.ones((1, 1)),
        np.ones((90, 4)),
        np.eye(3, dtype=np.float32) * 1e30,
        np.eye(3, dtype=np.float32) * 1e-30,
        np.eye(20, dtype=np.uint8),
    ],
)
def test_degenerate_signals_still_give_unit_atoms(method, signals):
    assert_allclose(np.linalg.norm(learn(signals, method, 5), axis=1), 1, rtol=1e-6)


@every_method
def test_the_seed_alone_decides_atoms_and_losses(method):
    signals, losses = np.tile(SIGNALS, (9, 1)), {1: [], 3: []}
    atoms = [learn(signals, method, 300, n_threads=x, callback=losses[x].append) for x in losses]
    assert_array_equal(*atoms, strict=True)
    assert losses[1] == losses[3] and len(losses[1]) == 6
    assert not np.allclose(learn(signals, method, 300, random_state=1), atoms[0])


@every_method
def test_atoms_start_at_init_and_keep_its_order(method):
    _, truth = problem(n_features=20, n_atoms=30)
    init, options = 7 * truth, {"learning_rate": 1e-3} if method == "sae" else {}
    atoms = learn(planted(1500, 30, 3) @ truth, method, None, init=init, **options)
    assert np.sum(atoms * truth, axis=1).min() > 0.95
    assert_array_equal(init, 7 * truth)


@every_method
def test_tensors_and_sparse_arrays_are_taken_as_arrays(method):
    expected = learn(SIGNALS, method)
    for signals in sparse.coo_array(SIGNALS), sparse.csc_matrix(SIGNALS), np.ma.array(SIGNALS):
        assert_array_equal(learn(signals, method), expected, strict=True)
    tensor = pytest.importorskip("torch").tensor(SIGNALS, requires_grad=True)
    assert_array_equal(learn(tensor, method), expected, strict=True)


@every_method
def test_it_does_not_matter_how_a_stream_is_cut(method):
    def through_one_buffer():
        buffer = np.empty_like(SIGNALS[:7])
        for rows in np.split(SIGNALS, 100):
            buffer[:] = rows
            yield buffer

    expected = learn(iter([SIGNALS]), method)
    uneven = map(sparse.csr_array, np.split(SIGNALS, [0, 1, 600, 600]))
    for stream in uneven, through_one_buffer(), iter(SIGNALS):
        assert_array_equal(learn(stream, method), expected, strict=True)


@pytest.mark.parametrize("cut", [lambda x: x, lambda x: iter(np.array_split(x, 77))])
def test_a_sample_is_even_and_has_no_repeats(cut):
    signals = training_set(cut(np.arange(20_000.0)[:, None]))
    sample = signals.sample(4000, np.random.default_rng(0))
    assert len(np.unique(sample)) == 4000
    counts, _ = np.histogram(sample, 10, (0, 20_000))
    assert np.abs(counts - 400).max() < 4 * np.sqrt(400)


@every_method
@pytest.mark.parametrize("is_streamed", [False, True])
def test_memory_does_not_grow_with_the_signals(method, is_streamed, tmp_path):
    rows = np.random.default_rng(0).integers(-99, 99, (1_400_000, 8), np.int8)
    np.save(tmp_path / "signals.npy", rows)
    mapped, peaks = np.load(tmp_path / "signals.npy", mmap_mode="r"), []
    for length in 5000, 400_000, 1_400_000:  # The first run loads the kernels.
        tracemalloc.start()
        learn(
            iter(np.split(mapped[:length], length // 5000)) if is_streamed else mapped[:length],
            method,
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1_000_000 / 2  # Half a byte for each signal more


@pytest.mark.parametrize(
    ("method", "options"), [("ksvd", {"n_nonzero_coefs": 2}), ("online", {"positive": True})]
)
def test_a_bound_that_is_missed_in_training_is_no_warning(method, options):
    with warnings.catch_warnings(action="error"):
        learn(SIGNALS, method, 4, max_error=1e-3, **options)


MASKED = np.ma.masked_greater(SIGNALS, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_steps": 9}, r'no option .n_steps.*add method="sae" \(-m sae\) or method="online"'),
        ({"whiten": False, "n_steps": 9}, r'add method="sae" \(-m sae\)$'),
        ({"penalty": 0.1}, 'add method="online"'),
        ({"steps": 9}, "positive_atoms$"),
        ({"callback": 3}, "callback must be a function"),
        ({"signals": MASKED}, "no masked values"),
        ({"signals": list(MASKED)}, "no masked values"),
        ({"signals": iter([SIGNALS, MASKED])}, "no masked values"),
        ({"init": MASKED}, "init must have no masked"),
        ({"signals": SIGNALS[0]}, r"shape \(n_signals, n_features\).*got \(10,\)"),
        ({"signals": [SIGNALS, SIGNALS[:5]]}, r"pass iter\(batches\)"),
        ({"signals": iter([])}, "must not be empty"),
        ({"signals": iter([SIGNALS, SIGNALS.T])}, r"\(n_signals, 10\).*\(10, 700\).*transpose"),
        ({"signals": iter([SIGNALS, SIGNALS * np.nan])}, "NaN or infinity in signals"),
        ({"init": np.ones((10, 4))}, r"\(n_atoms, 10\).*\(10, 4\).*transpose"),
        ({"init": np.ones((4, 10)), "n_atoms": 5}, r"\(5, 10\).*\(4, 10\)$"),
        ({"init": np.full((4, 10), np.inf)}, "infinity in init"),
        ({"method": "online", "penalty": 1, "max_error": 1}, "not both"),
        ({"method": "online", "forgetting": -1}, "forgetting must"),
        ({"positive_atoms": "yes"}, "true or false"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.learn_dictionary(**{"signals": SIGNALS} | arguments)


def test_the_command_learns_online_from_a_start(cli):
    Image.fromarray(photograph()).save("photo.png")
    sf.save_dictionary("start.npz", np.abs(sf.dct_dictionary(4, 25)))
    train = "train", "dictionary", "photo.png", "--patch-size", 4, "-o", "atoms.npz"
    assert "-m sae" in cli(*train, "-pn_steps=3", status=2).output
    cli(*train, "-monline", "--init", "start.npz", "-pn_steps=3", "-ppositive_atoms=true")
    atoms = sf.load_dictionary("atoms.npz")
    assert atoms.shape == (25, 16) and atoms.min() >= 0
