"""Each row of docs/from-spams.md gives what its peer does."""

import ast
import functools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import issparse
from sklearn import decomposition, linear_model
from sklearn.feature_extraction import image

import sparsefuse as sf
from tests.test_docs import ROOT

PAGE = (ROOT / "docs/from-spams.md").read_text()


def rows_of(title):
    (section,) = re.findall(rf"### {title}\n(.*?)\n##", PAGE, re.DOTALL)
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \|$", section, re.M)
    assert len(rows) == section.count("\n| ") - 1
    return rows


def each_row(*titles):
    rows = [row for title in titles for row in rows_of(title)]
    return pytest.mark.parametrize(("theirs", "ours"), rows, ids=[row[0] for row in rows])


def quiet_spams():
    spams = pytest.importorskip("spams")
    names = "lasso", "lassoMask", "omp", "ompMask", "somp", "trainDL", "nnsc", "nmf"
    calls = {x: functools.partial(getattr(spams, x), numThreads=1) for x in names}
    for name in "omp", "ompMask":  # A limit that is left out may give empty codes.
        calls[name] = functools.partial(calls[name], L=2**10, eps=0.0, lambda1=0.0)
    calls["trainDL"] = functools.partial(calls["trainDL"], verbose=False, batchsize=512)
    return SimpleNamespace(**calls)


@pytest.fixture(scope="module")
def run():
    """Evaluate a cell, and give its result as dense rows."""
    names = vars(decomposition) | vars(linear_model) | vars(image)
    for name in "DictionaryLearning", "MiniBatchDictionaryLearning":
        names[name] = functools.partial(names[name], random_state=0)
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0], names)

    def run(code):
        is_spams = code.startswith("spams")
        result = eval(code, names | ({"spams": quiet_spams()} if is_spams else {}))
        if isinstance(result, list):  # The groups' members, back side by side
            return np.stack([each.toarray() for each in result], 1).reshape(-1, result[0].shape[1])
        result = result.toarray() if issparse(result) else getattr(result, "components_", result)
        return result.T if is_spams else result

    return run


@each_row("Lasso", "Coding and patches")
def test_results_are_the_same(run, theirs, ours):
    expected = run(theirs)
    assert np.abs(expected).max() > 0.1
    assert_allclose(run(ours), expected, atol=1e-4)  # scikit-learn's LARS stops a little early.


@each_row("Pursuit")
def test_pursuits_do_about_as_well(run, theirs, ours):
    def residual_and_length(codes):
        residuals = (run("signals") - codes @ run("dictionary")) * run(
            "mask" if "mask" in ours else "1"
        )
        return np.array([np.linalg.norm(residuals), np.count_nonzero(codes)])

    assert (residual_and_length(run(ours)) <= 1.1 * residual_and_length(run(theirs))).all()


@each_row("Learning", "Learners")
def test_learners_do_as_well(run, theirs, ours):
    signals = run(re.findall(r"(?:signals|patches)(?:\[.*?\])?", ours)[0])
    pairs = re.findall(r"(penalty|ridge|max_error|positive|n_nonzero_coefs)=([\w.]+)", ours)
    settings = {name: ast.literal_eval(value) for name, value in pairs}

    def objective(atoms):
        codes = (sf.omp if "n_nonzero_coefs" in ours else sf.lasso)(signals, atoms, **settings)
        if "max_error" in ours:
            return abs(codes).sum()
        errors = (
            np.sum((signals - codes @ atoms) ** 2) + settings.get("ridge", 0) * (codes**2).sum()
        )
        return errors / 2 + settings.get("penalty", 0) * abs(codes).sum()

    atoms, expected = run(ours), run(theirs)
    assert atoms.shape == expected.shape
    assert objective(atoms) <= 1.02 * objective(expected)
