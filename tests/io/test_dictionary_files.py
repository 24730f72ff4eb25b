import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import sparsefuse as sf


def test_format_1_is_what_we_write_and_read(tmp_path):
    atoms = np.asfortranarray(np.random.default_rng(0).random((5, 9), np.float32))
    np.savez(tmp_path / "theirs.npz", format_version=1, dictionary=atoms)
    assert_array_equal(sf.load_dictionary(tmp_path / "theirs.npz"), atoms, strict=True)
    sf.save_dictionary(tmp_path / "ours.npz", atoms)
    with np.load(tmp_path / "ours.npz") as archive:
        assert archive["format_version"] == 1
        assert_array_equal(archive["dictionary"], atoms, strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"format_version": 99, "dictionary": np.eye(4)}, "newer sparsefuse"),
        ({"dictionary": np.array([print], object)}, "allow_pickle"),
        ({"first": np.eye(4), "second": np.eye(4)}, "no array named 'dictionary'"),
    ],
)
def test_unusable_files_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "atoms.npz", **arrays)
    with pytest.raises(ValueError, match=f"cannot read .*atoms.npz: .*{message}"):
        sf.load_dictionary(tmp_path / "atoms.npz")


def test_matlab_atoms_are_columns_of_column_major_patches(tmp_path):
    patches = np.random.default_rng(0).random((20, 3, 3))
    columns = np.stack([patch.ravel(order="F") for patch in patches], axis=1)
    scipy.io.savemat(tmp_path / "D.MAT", {"D": columns, "sparsity": 5}, appendmat=False)
    assert_array_equal(sf.load_dictionary(tmp_path / "D.MAT"), patches.reshape(20, 9))
    scipy.io.savemat(tmp_path / "F.mat", {"D": patches.transpose(1, 2, 0)})
    assert_array_equal(sf.load_filters(tmp_path / "F.mat"), patches)


def test_plain_numpy_files_load_unless_they_look_transposed(tmp_path):
    atoms = sf.dct_dictionary()
    np.save(tmp_path / "rows.npy", atoms)
    np.savez(tmp_path / "rows.npz", D=atoms)
    for name in "rows.npy", "rows.npz":
        assert_array_equal(sf.load_dictionary(tmp_path / name), atoms)
    np.save(tmp_path / "columns.npy", atoms.T)
    with pytest.raises(ValueError, match="suggests atoms in columns"):
        sf.load_dictionary(tmp_path / "columns.npy")
