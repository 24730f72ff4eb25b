"""OMP's contract, on every device. `test_cuda.py` runs it again, small, in the simulator."""

import functools
import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import orthogonal_mp

import sparsefuse as sf
from sparsefuse.sparse._coder import Coder
from tests import naive
from tests.devices import DEVICES, sized, too_big_to_simulate
from tests.images import centred_patches, photograph

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
dtypes = st.sampled_from([np.float32, np.float64])
seeds = st.integers(0, 2**32 - 1)


N_SIGNALS, N_FEATURES, N_ATOMS = sized((200, 64, 256), (4, 20, 23))


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def omp(device):
    return functools.partial(sf.omp, device=device)


def problem(n_signals=N_SIGNALS, n_features=N_FEATURES, n_atoms=N_ATOMS, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    dictionary = rng.standard_normal((n_atoms, n_features))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    return rng.standard_normal((n_signals, n_features)).astype(dtype), dictionary.astype(dtype)


def planted(n_signals, n_atoms, n_nonzero, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.zeros((n_signals, n_atoms))
    for code in codes:
        values = rng.uniform(1, 2, n_nonzero) * rng.choice([-1, 1], n_nonzero)
        code[rng.choice(n_atoms, n_nonzero, replace=False)] = values
    return codes


def counts(codes):
    return np.diff(codes.indptr)


def residual_norms(signals, codes, dictionary):
    return np.linalg.norm(signals - codes.astype(float) @ dictionary.astype(float), axis=1)


def assert_same_codes(left, right):
    for part in "indptr", "indices", "data":
        assert_array_equal(getattr(left, part), getattr(right, part))


@both_dtypes
@pytest.mark.parametrize("n_signals", [1, sized(1400, 14)], ids=["without Gram matrix", "with"])
@pytest.mark.parametrize(
    "shape", sized([(64, 256, 8), (17, 50, 5), (100, 333, 32), (256, 1024, 3)], [(17, 50, 5)])
)
def test_agrees_with_scikit_learn(omp, shape, n_signals, dtype):
    n_features, n_atoms, limit = shape
    signals, dictionary = problem(n_signals, n_features, n_atoms, dtype)
    codes = omp(signals, dictionary, n_nonzero_coefs=limit)
    expected = orthogonal_mp(
        dictionary.T.astype(float), signals[:300].T.astype(float), n_nonzero_coefs=limit
    )
    assert isinstance(codes, csr_array)
    assert codes.dtype == dtype
    assert_allclose(
        codes.toarray()[:300],
        np.atleast_2d(expected.T),
        atol=300 * np.finfo(dtype).eps,
    )


@too_big_to_simulate
@pytest.mark.parametrize("shared", [0, 1], ids=["random", "coherent"])
@pytest.mark.parametrize(
    ("n_signals", "n_features", "n_atoms", "limit"),
    [(70, 300, 700, 120), (200, 400, 50, 45), (3, 150, 200, 70), (4000, 16, 4200, 12)],
    ids=["long codes", "few long atoms", "no Gram matrix", "no exact Gram matrix"],
)
def test_every_plan_gives_the_codes_of_scikit_learn(
    omp, n_signals, n_features, n_atoms, limit, shared
):
    signals, dictionary = problem(n_signals, n_features, n_atoms)
    dictionary += shared * dictionary[0]
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    codes = omp(signals, dictionary, n_nonzero_coefs=limit)[-20:].toarray()
    expected = orthogonal_mp(dictionary.T, signals[-20:].T, n_nonzero_coefs=limit, precompute=False)
    assert_allclose(codes, expected.T, atol=1e-8)


@both_dtypes
def test_codes_do_not_depend_on_how_many_signals_advance_together(dtype, monkeypatch):
    signals, dictionary = problem(50, 160, 600, dtype)
    signals *= np.linspace(0, 1, 50, dtype=dtype)[:, np.newaxis]
    results = []
    for size in 1, 4, 16:
        monkeypatch.setattr(Coder, "_group_size", lambda _, size=size: size)
        results.append(sf.omp(signals, dictionary, max_error=0.5))
    assert counts(results[0]).max() > 64
    for other in results[1:]:
        assert_same_codes(results[0], other)


def test_max_error_agrees_with_scikit_learn(omp):
    signals, dictionary = problem()
    expected = orthogonal_mp(dictionary.T, signals.T, tol=1.5**2).T
    assert_allclose(omp(signals, dictionary, max_error=1.5).toarray(), expected, atol=1e-10)


@too_big_to_simulate
@pytest.mark.parametrize("limit", [8, 40])
def test_real_patches_get_the_atoms_of_the_obvious_solver(omp, limit):
    """Coherent atoms and shrinking residuals are what strain the int16 screen."""
    signals = centred_patches(photograph(), stride=7).astype(float)
    dictionary = sf.learn_dictionary(signals, method="sae", n_steps=100)
    codes = omp(signals, dictionary, n_nonzero_coefs=limit)
    for row, signal in enumerate(signals):
        support, expected = naive.simultaneous_omp(signal[None], dictionary, limit)
        assert list(codes[[row]].indices) == support
        assert_allclose(codes[[row]].toarray(), expected, atol=1e-9)


@too_big_to_simulate
def test_a_lead_far_below_int16_precision_decides(omp):
    signals, dictionary = problem(n_signals=400, n_atoms=150)
    twins = dictionary + 1e-7 * problem(n_atoms=150, seed=1)[1]
    dictionary = np.vstack([dictionary, twins / np.linalg.norm(twins, axis=1, keepdims=True)])
    codes = omp(signals, dictionary, n_nonzero_coefs=6)
    expected = [naive.simultaneous_omp(signal[None], dictionary, 6)[0] for signal in signals]
    assert_array_equal(codes.indices.reshape(-1, 6), expected)


@given(
    n_sources=st.integers(1, 5),
    n_signals=st.integers(1, sized(40, 4)),
    n_features=st.integers(3, sized(70, 20)),
    n_atoms=st.integers(1, sized(300, 20)),
    limit=st.integers(1, 12),
    max_error=st.sampled_from([None, 1.0, 6.0]),
    seed=seeds,
)
def test_simultaneous_omp_agrees_with_the_obvious_solver(
    device, n_sources, n_signals, n_features, n_atoms, limit, max_error, seed
):
    limit = min(limit, n_features - 2, n_atoms)  # The last dimension's atoms nearly tie.
    signals, dictionary = problem(n_sources * n_signals, n_features, n_atoms, seed=seed)
    stacked = signals.reshape(n_sources, n_signals, n_features)
    codes = sf.simultaneous_omp(
        stacked, dictionary, n_nonzero_coefs=limit, max_error=max_error, device=device
    )
    dense = np.array([each.toarray() for each in codes])
    for row in range(n_signals):
        _, expected = naive.simultaneous_omp(stacked[:, row], dictionary, limit, max_error or 0)
        assert_allclose(dense[:, row], expected, atol=1e-8)


@too_big_to_simulate
def test_very_many_sources_do_not_overflow_the_screen(device):
    signals, dictionary = problem(n_signals=2, n_features=16, n_atoms=40)
    stacked = signals + 0.01 * np.random.default_rng(1).standard_normal((3000, 2, 16))
    codes = sf.simultaneous_omp(stacked, dictionary, n_nonzero_coefs=3, device=device)
    assert list(codes[0].indices[:3]) == naive.simultaneous_omp(stacked[:, 0], dictionary, 3)[0]


def test_sorting_one_sources_code_leaves_the_others_whole(device):
    signals, dictionary = problem()
    first, second = sf.simultaneous_omp(
        signals.reshape(2, -1, N_FEATURES), dictionary, device=device
    )
    before = second.toarray()
    first.sort_indices()
    assert_array_equal(second.toarray(), before)


@given(
    dtypes, st.integers(4, sized(80, 20)), st.integers(1, sized(200, 30)), st.integers(1, 30), seeds
)
def test_residual_is_orthogonal_to_the_support(omp, dtype, n_features, n_atoms, limit, seed):
    signals, dictionary = problem(sized(20, 3), n_features, n_atoms, dtype, seed)
    codes = omp(signals, dictionary, n_nonzero_coefs=limit).toarray()
    correlations = (signals - codes @ dictionary) @ dictionary.T
    sizes = np.abs(codes).sum(axis=1, keepdims=True) + np.sqrt(n_features)
    assert np.abs(correlations / sizes)[codes != 0].max() < 50 * np.finfo(dtype).eps


@given(dtypes, st.integers(1, 4), st.integers(1, sized(100, 3)), seeds)
def test_planted_codes_are_recovered_with_no_further_atom(omp, dtype, n_nonzero, n_signals, seed):
    _, dictionary = problem(n_features=200, n_atoms=sized(300, 8), dtype=dtype, seed=seed)
    truth = planted(n_signals, len(dictionary), n_nonzero, seed)
    codes = omp((truth @ dictionary).astype(dtype), dictionary, n_nonzero_coefs=20)
    assert_array_equal(counts(codes), n_nonzero)
    assert_allclose(codes.toarray(), truth, atol=1e-5)


@both_dtypes
@too_big_to_simulate
def test_exactly_sparse_signals_stop_in_a_coherent_dictionary(omp, dtype):
    dictionary = sf.dct_dictionary().astype(dtype)
    truth = planted(3000, 256, 4)
    codes = omp((truth @ dictionary).astype(dtype), dictionary, n_nonzero_coefs=12)
    first_four = codes.indices[codes.indptr[:-1, None] + np.arange(4)]
    found = (np.take_along_axis(truth, first_four, axis=1) != 0).all(axis=1)
    assert found.sum() > 500
    assert_array_equal(counts(codes)[found], 4)


@given(dtypes, st.integers(-100, 100), seeds)
def test_scaling_by_a_power_of_two_scales_the_codes_exactly(omp, dtype, exponent, seed):
    signals, dictionary = problem(sized(40, 2), dtype=dtype, seed=seed)
    scale = dtype(2.0**exponent)
    assert_same_codes(omp(signals * scale, dictionary), omp(signals, dictionary) * scale)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e6, 1e30])
def test_float32_support_does_not_depend_on_scale(omp, scale):
    signals, dictionary = problem(dtype=np.float32)
    scaled = omp(signals * np.float32(scale), dictionary)
    assert_array_equal(scaled.indices, omp(signals, dictionary).indices)


@both_dtypes
@pytest.mark.parametrize("max_error", [20.0, 1.0, 0.1])
def test_max_error_bounds_the_true_residual_and_no_atom_is_spare(omp, max_error, dtype):
    signals = (centred_patches(photograph(), stride=5) * 255).astype(dtype)
    signals, dictionary = sized(
        (signals, sf.dct_dictionary()), (signals[::150, :16], sf.dct_dictionary(4, 36))
    )
    dictionary = dictionary.astype(dtype)
    codes = omp(signals, dictionary, max_error=max_error)
    assert residual_norms(signals, codes, dictionary).max() <= max_error + 1e-3
    for row in np.flatnonzero(counts(codes) > 1)[::20]:
        atoms = dictionary[codes[[row]].indices[:-1]].astype(float)
        fit = np.linalg.lstsq(atoms.T, signals[row].astype(float))[0] @ atoms
        assert np.linalg.norm(signals[row] - fit) > max_error - 1e-3


def test_the_first_limit_reached_stops(omp):
    signals, dictionary = problem()
    by_error = counts(omp(signals, dictionary, max_error=3.0))
    limit = by_error.max() - 1
    assert by_error.min() < limit
    both = omp(signals, dictionary, max_error=3.0, n_nonzero_coefs=limit)
    assert_array_equal(counts(both), np.minimum(by_error, limit))
    assert_array_equal(counts(omp(signals, dictionary)), 8)


@both_dtypes
@pytest.mark.filterwarnings("error")
def test_zero_signals_get_empty_codes(omp, dtype):
    signals, dictionary = problem(dtype=dtype)
    signals[::2] = 0
    assert_array_equal(counts(omp(signals, dictionary)), [0, 8] * (N_SIGNALS // 2))
    assert omp(signals[:0], dictionary).shape == (0, N_ATOMS)


@both_dtypes
def test_signals_orthogonal_to_every_atom_get_empty_codes(omp, dtype):
    assert (
        omp(np.full((N_SIGNALS, 64), 0.7, dtype), sf.dct_dictionary(8, sized(256, 16))[1:]).nnz == 0
    )


@both_dtypes
def test_atoms_of_any_norm_get_right_coefficients(omp, dtype):
    signals, dictionary = problem(dtype=dtype)
    norms = np.logspace(-25, 25, N_ATOMS).astype(dtype)
    codes = omp(signals, dictionary * norms[:, None])
    assert_allclose(codes.toarray() * norms, omp(signals, dictionary).toarray(), atol=1e-4)


@both_dtypes
def test_duplicate_and_zero_atoms_are_never_used(omp, dtype):
    signals, atoms = problem(n_atoms=5, dtype=dtype)
    dictionary = np.vstack([0 * atoms, atoms, atoms, -2 * atoms])
    codes = omp(signals, dictionary, n_nonzero_coefs=1000)
    assert_array_equal(counts(codes), 5)
    assert_allclose(codes @ dictionary, signals @ np.linalg.pinv(atoms) @ atoms, atol=1e-4)
    assert omp(signals, 0 * atoms).nnz == 0


@both_dtypes
def test_a_limit_above_the_feature_count_gives_an_exact_code(omp, dtype):
    signals, dictionary = problem(n_features=20, n_atoms=sized(90, 30), dtype=dtype)
    codes = omp(signals, dictionary, n_nonzero_coefs=10**12)
    assert counts(codes).max() <= 20
    assert residual_norms(signals, codes, dictionary).max() < 200 * np.finfo(dtype).eps


def test_any_layout_gives_the_same_codes(omp):
    signals, dictionary = problem(dtype=np.float32)

    def read_only(array):
        return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)

    for change in (
        np.asfortranarray,
        read_only,
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array.astype(">f4"),
    ):
        assert_same_codes(omp(change(signals), change(dictionary)), omp(signals, dictionary))


@both_dtypes
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["signals", "dictionary"])
def test_values_that_are_not_finite_are_named(omp, name, bad, dtype):
    arguments = dict(zip(["signals", "dictionary"], problem(dtype=dtype), strict=True))
    arguments[name][-1, 17] = bad
    with pytest.raises(ValueError, match=f"NaN or infinity in {name}"):
        omp(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dictionary": np.ones((64, 256))}, rf"must have shape \(n_atoms, {N_FEATURES}\)"),
        ({"dictionary": np.ones((0, N_FEATURES))}, "not be empty"),
        ({"signals": np.ones((2, 2, 64))}, r"signals must have shape \(n_signals, n_features\)"),
        ({"signals": np.ones((2, 64), complex)}, "real numbers"),
        ({"n_nonzero_coefs": 0}, "n_nonzero_coefs"),
        ({"n_nonzero_coefs": 2.5}, "n_nonzero_coefs"),
        ({"max_error": -1}, "max_error"),
        ({"max_error": np.nan}, "max_error"),
        ({"n_threads": 0}, "n_threads"),
    ],
)
def test_bad_arguments_are_named(omp, arguments, message):
    signals, dictionary = problem()
    with pytest.raises(ValueError, match=message):
        omp(**{"signals": signals, "dictionary": dictionary, **arguments})


def long_job(n_threads):
    return sf.omp(*problem(8000, 64, 256, dtype=np.float32), max_error=4.0, n_threads=n_threads)


def test_codes_do_not_depend_on_threads_or_neighbours():
    expected = long_job(1)
    assert_same_codes(long_job(5), expected)
    signals, dictionary = problem(8000, 64, 256, dtype=np.float32)
    assert_same_codes(
        sf.omp(signals[3::7], dictionary, max_error=4.0), expected[np.arange(3, 8000, 7)]
    )


def test_calls_from_several_python_threads():
    with ThreadPoolExecutor(4) as pool:
        for codes in pool.map(long_job, [2] * 4):
            assert_same_codes(codes, long_job(1))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_calls_after_fork():
    expected = long_job(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_codes(pool.apply_async(long_job, [2]).get(timeout=60), expected)


def test_room_for_long_codes_is_taken_only_when_needed():
    rng = np.random.default_rng(0)
    dictionary = rng.standard_normal((1500, 1500), np.float32)
    sf.omp(dictionary[:2], dictionary, max_error=0.1)  # Compiling takes memory too.
    tracemalloc.start()
    codes = sf.omp(np.tile(dictionary[:2], (100, 1)), dictionary, max_error=0.1, n_threads=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert codes.nnz == 200
    assert peak < 5 * dictionary.nbytes  # Its rows, columns, screen and Gram matrix
    dense = rng.standard_normal((3, 400))
    long_codes = sf.omp(dense, atoms := dictionary[:500, :400], max_error=1)
    assert np.diff(long_codes.indptr).min() > 256
    assert np.linalg.norm(dense - long_codes @ atoms, axis=1).max() <= 1
