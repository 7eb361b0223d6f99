"""GPU input of any layout or container produces the same model as the same values on the CPU."""

import numpy as np
import pytest
import scipy.sparse
from gpu_helpers import (
    N_ROWS,
    assert_close,
    check_against_cpu,
    clone_for_cpu,
    cupy,
    make_estimator,
    make_float32_table,
    needs_hardware,
)
from reference import assert_same_trees

from accelboost import (
    AdaBoostClassifier,
    BinnedTable,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from accelboost.learners import quantizers


def make_stump():
    return make_estimator(GradientBoostingRegressor, n_estimators=1, max_depth=1)


@pytest.mark.parametrize(
    "layout",
    [
        lambda X: X.T.copy().T,
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: cupy.pad(X, 1)[1:-1, 1:-1],
        BinnedTable,
    ],
    ids=["fortran", "strided", "reversed", "window", "binned"],
)
def test_memory_layout_matches_cpu(layout):
    X, y = make_float32_table()
    expected = clone_for_cpu(make_stump()).fit(X, y)
    model = make_stump().fit(X_gpu := layout(cupy.asarray(X)), cupy.asarray(y).repeat(2)[::2])
    assert_same_trees(model, expected)
    assert_close(model.predict(X_gpu), expected.predict(X))


def test_single_row_prediction_and_constant_table_match_cpu():
    X, y = make_float32_table()
    expected = check_against_cpu(model := make_stump(), X, y)
    assert_close(model.predict(cupy.asarray(X[:1])), expected.predict(X[:1]))
    check_against_cpu(make_stump(), np.zeros_like(X), y)


def make_sparse_table(n_classes):
    X, y = make_float32_table(n_classes)
    mask = np.arange(X.size).reshape(X.shape) % 7 < 3
    mask[:, 1] = False  # so that prediction needs only some of the columns
    return scipy.sparse.csr_array(np.where(mask, X, 0)), y


@pytest.mark.parametrize(
    "model",
    [make_estimator(GradientBoostingRegressor), AdaBoostClassifier(n_estimators=2, max_bins=255)],
    ids=["regression", "classification"],
)
def test_host_sparse_table_matches_cpu(model):
    X, y = make_sparse_table(3)
    expected = clone_for_cpu(model).fit(X, y, 1 + y)
    assert_same_trees(model.set_params(device="cuda").fit(X, y, 1 + y), expected)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X), strict=True)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo"])
def test_cupy_sparse_matrix_matches_cpu(monkeypatch, sparse_format):
    import cupyx.scipy.sparse

    monkeypatch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", 0)
    X, y = make_sparse_table(2)
    X_gpu = getattr(cupyx.scipy.sparse, f"{sparse_format}_matrix")(X.asformat(sparse_format))
    model = make_estimator(GradientBoostingClassifier, early_stopping=True, subsample=0.7)
    expected = clone_for_cpu(model).fit(X, y)
    assert_same_trees(model.fit(X_gpu, cupy.asarray(y)), expected)
    assert model.device_.startswith("cuda")
    assert_close(model.predict_proba(X_gpu), expected.predict_proba(X))
    assert_close(model.predict_contributions(X_gpu), expected.predict_contributions(X))
    assert_same_trees(clone_for_cpu(model).fit(X_gpu, y), expected)


def test_input_location_can_differ_from_device():
    pd = pytest.importorskip("pandas")
    X, y = make_float32_table(2)
    labels = np.array(["no", "yes"])[y]
    frame = pd.DataFrame(X).assign(text=list("ab") * (N_ROWS // 2))
    model = AdaBoostClassifier(n_estimators=2, max_bins=255, device="cuda").fit(frame, labels)
    assert model.device_.startswith("cuda") and isinstance(model.predict_proba(frame), np.ndarray)
    assert_same_trees(model, clone_for_cpu(model).fit(frame, labels))
    model = clone_for_cpu(model).fit(X_gpu := cupy.asarray(X), labels)
    assert model.device_ == "cpu"
    assert_close(model.predict_proba(X_gpu), model.predict_proba(X))
    np.testing.assert_array_equal(model.predict(X_gpu), model.predict(X))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda X, y: (X, y * np.nan), "NaN"),
        (lambda X, y: (X, y[1:]), "rows"),
        (lambda X, y: (X[:, 0], y), "2D"),
        (lambda X, y: (X + 1j, y), "omplex"),
    ],
)
def test_invalid_input_raises_on_both_devices(corrupt, message):
    X, y = corrupt(*make_float32_table())
    for arrays in [(X, y), map(cupy.asarray, (X, y))]:
        with pytest.raises(ValueError, match=message):
            make_stump().fit(*arrays)


@needs_hardware
def test_fit_supports_more_than_two_billion_elements():
    X = cupy.zeros((2**31 // 60, 64), np.uint8)
    X[-1000:, -1] = 1
    assert AdaBoostClassifier(n_estimators=1).fit(X, X[:, -1]).estimator_errors_ == [0]


@needs_hardware
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_torch_and_jax_input_returns_same_array_type(library):
    xp = pytest.importorskip(library)
    X, y = make_float32_table()
    X_gpu = xp.from_dlpack(cupy.asarray(X))
    model = make_estimator(GradientBoostingRegressor).fit(X_gpu, y)
    assert model.device_.startswith("cuda") and type(model.predict(X_gpu)) is type(X_gpu)
    np.testing.assert_allclose(
        cupy.from_dlpack(model.predict(X_gpu)).get(), model.predict(X), rtol=1e-6
    )
