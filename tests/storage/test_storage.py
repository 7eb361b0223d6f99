"""Tests of the model file format: round trips, compatibility, atomic writes and validation."""

import copy
import datetime
import hashlib
import json
import os
import pickle
import stat
import struct
import subprocess
import sys
import tracemalloc
import warnings
from decimal import Decimal
from enum import Enum
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from models import model_types, parsed_columns, versions
from models.cases import (
    CASES,
    DIRECTORY,
    collect_predictions,
    get_fitted_case,
    load_stored_inputs,
    make_mixed_table,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from reference import get_transforms, predict_raw_scores, replace_model_fields
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import accelboost
from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.data.tables.opening import open_table
from accelboost.features.calendar.feature import CalendarFeature
from accelboost.features.categorical.feature import CategoricalFeature
from accelboost.file_fields import ModelFileError
from accelboost.storage.values import decode_value, encode_value

STORED_NAMES = sorted(path.stem for path in DIRECTORY.glob("*.abm"))
X = np.random.default_rng(0).normal(size=(120, 3))
Y = X[:, 0] + X[:, 1] * X[:, 2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.abm"


def save_and_load(estimator, path):
    estimator.save(path)
    return accelboost.load(path)


def parse_model_file(name, directory=DIRECTORY):
    """Return the header and arrays of a stored model file.

    This follows docs/saving.md, and is independent of the library's reader.
    """
    contents = (directory / f"{name}.abm").read_bytes()
    _, _, header_size, _ = struct.unpack_from("<8sIQQ", contents)
    header, arrays, offset = json.loads(contents[28 : 28 + header_size]), {}, 28 + header_size
    for array_info in header["arrays"]:
        flat = np.frombuffer(contents, array_info["dtype"], np.prod(array_info["shape"]), offset)
        arrays[array_info["name"]] = flat.reshape(array_info["shape"]).copy()
        offset += flat.nbytes
    return header, arrays


def describe_arrays(arrays):
    """Return the header's `arrays` entry: the name, dtype and shape of each array."""
    return [
        {"name": name, "dtype": array.dtype.str, "shape": list(array.shape)}
        for name, array in arrays.items()
    ]


def build_model_file(header, arrays, version=1):
    """Return the bytes of a model file with a valid checksum, without validating the contents."""
    header_bytes = header if isinstance(header, bytes) else json.dumps(header).encode()
    array_bytes = b"".join(array.tobytes() for array in arrays.values())
    body = (
        struct.pack("<8sIQQ", b"\x89ACBOOST", version, len(header_bytes), len(array_bytes))
        + header_bytes
        + array_bytes
    )
    return body + hashlib.sha256(body).digest()


def load_bytes(contents, path):
    path.write_bytes(contents)
    return accelboost.load(path)


# Round trips and backward compatibility


@pytest.mark.parametrize("name", CASES)
def test_loaded_model_equals_the_saved_model(name, path):
    original, rows = get_fitted_case(name), make_mixed_table(seed=1)[0]
    loaded = save_and_load(original, path)
    assert type(loaded) is type(original)
    assert repr(loaded) == repr(original)
    assert_equal(collect_predictions(loaded, rows), collect_predictions(original, rows))
    assert_array_equal(loaded.feature_names_in_, original.feature_names_in_)
    fitted_attributes = {name for name in dir(original) if name.endswith("_") and name[0] != "_"}
    fitted_attributes -= {"model_", "estimator_", "estimators_", "row_weights_"}
    for attribute in fitted_attributes | original.get_params(deep=False).keys() - {"estimator"}:
        assert_equal(getattr(loaded, attribute), getattr(original, attribute), attribute)
    assert loaded._fitted_result.seed == original._fitted_result.seed
    first_contents = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first_contents


@pytest.mark.parametrize("name", STORED_NAMES)
def test_version_1_files_give_the_same_predictions(name):
    expected = json.loads((DIRECTORY / f"{name}.json").read_text())
    actual = collect_predictions(accelboost.load(DIRECTORY / f"{name}.abm"), load_stored_inputs())
    assert actual.keys() == expected.keys()
    for method, values in actual.items():
        if values.dtype.kind == "f":
            assert_allclose(values, expected[method], rtol=1e-12)
        else:
            assert values.tolist() == expected[method]


@pytest.mark.parametrize("name", parsed_columns.CASES)
def test_version_2_files_give_the_same_predictions(name, path):
    expected = json.loads((parsed_columns.DIRECTORY / f"{name}.json").read_text())
    model = accelboost.load(parsed_columns.DIRECTORY / f"{name}.abm")
    assert_allclose(model.predict(parsed_columns.load_stored_inputs()), expected, rtol=1e-12)
    assert save_and_load(model, path).model_.encoding.schema == model.model_.encoding.schema


@pytest.mark.parametrize("name", model_types.CASES)
def test_stored_file_of_each_model_type_gives_the_same_predictions(name, path):
    expected = json.loads((model_types.DIRECTORY / f"{name}.json").read_text())
    model = accelboost.load(model_types.DIRECTORY / f"{name}.abm")
    for estimator in (model, save_and_load(model, path)):
        assert_allclose(model_types.predict_case(name, estimator), expected, rtol=1e-12)


@pytest.mark.parametrize("stem", sorted(path.stem for path in versions.DIRECTORY.glob("*.abm")))
def test_stored_model_preserves_time_zone_tokenizer_and_formulas(stem, path):
    expected = json.loads((versions.DIRECTORY / f"{stem}.json").read_text())
    model = accelboost.load(versions.DIRECTORY / f"{stem}.abm")
    for estimator in (model, save_and_load(model, path)):
        assert_allclose(
            versions.predict_case(stem.partition("-")[0], estimator), expected, rtol=1e-12
        )


def test_stored_model_with_sorted_backgrounds_supports_contributions():
    model, table = accelboost.load(versions.DIRECTORY / "derived-2.abm"), versions.make_table(48)[0]
    assert_allclose(model.predict_contributions(table).sum(axis=1), model.predict(table))


@pytest.mark.parametrize(
    "change", [{"offsets": [0]}, {"transitions": [2, 1], "offsets": [0, 0, 0]}, {"column": 1}]
)
def test_corrupt_time_zone_is_rejected(change, path):
    header, arrays = parse_model_file("zone-3", versions.DIRECTORY)
    header["model"]["columns"]["zones"][0] |= change
    with pytest.raises(ModelFileError, match="time zone"):
        load_bytes(build_model_file(header, arrays, version=3), path)


def test_version_2_file_covers_every_feature_type():
    model = accelboost.load(parsed_columns.DIRECTORY / "readings.abm")
    forest, calendar = model.model_.ensemble, get_transforms(model, CalendarFeature)
    used = set(forest.feature[forest.left != 0])
    categorical = get_transforms(model, CategoricalFeature)
    roles = [
        (transform.columns[0], transform.role)
        for feature, transform in categorical.items()
        if feature in used
    ]
    assert used >= {*calendar, 0, 2} and len(calendar) == 5
    assert {(3, "rank"), (5, "level")} <= set(roles) and roles.count((5, "mean")) > 1


def test_fuzzed_schema_is_rejected_or_gives_finite_predictions(path):
    rng, rows, n_rejected = np.random.default_rng(0), parsed_columns.load_stored_inputs()[:4], 0
    for _ in range(300):
        header, arrays = parse_model_file("readings", parsed_columns.DIRECTORY)
        entries = [
            *iterate_json_entries(header["model"]["columns"]),
            *iterate_json_entries(header["model"]["calendar"]),
        ]
        record, key = entries[rng.integers(len(entries))]
        record[key] = copy.deepcopy(FUZZ_VALUES[rng.integers(len(FUZZ_VALUES))])
        try:
            assert np.isfinite(
                load_bytes(build_model_file(header, arrays, 2), path).predict(rows)
            ).all()
        except ValueError as error:
            assert isinstance(error, ModelFileError) or "in fit" in str(error)
            n_rejected += 1
    assert 200 < n_rejected < 300


def test_every_case_has_a_stored_file():
    assert set(CASES) <= set(STORED_NAMES)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([0, 2, 5], ">i4"),
        np.array([0, 2, 5], np.float16),
        np.array([0, 2**62], np.longdouble),
        np.array(["", "猫", "🙂"], "U9"),
        np.array([b"a", b"\xff"]),
        np.array(["a", "é\0"], np.dtypes.StringDType()),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array([1, 2], "m8[ns]"),
        np.array(["NaN", "a\0", "\ud800"], object),
        np.array([1, 2**70], object),
        np.array([b"a", b"b\0"], object),
        np.array([Decimal("0.10"), Decimal(2)]),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.fromiter([("a", 1), ("b", 2)], object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_round_trip_exactly(labels, path):
    original = AdaBoostClassifier(n_estimators=3).fit(X, labels[np.arange(120) % len(labels)])
    loaded = save_and_load(original, path)
    assert loaded.classes_.dtype == original.classes_.dtype
    assert repr(loaded.classes_.tolist()) == repr(original.classes_.tolist())
    assert loaded.predict(X).tolist() == original.predict(X).tolist()


def test_categories_and_column_names_preserve_their_types(path):
    categories = [-np.inf, Fraction(1, 3), 0.5, True, 2**70, np.inf, "", "inf", "猫\0"]
    mixed = np.array(categories * 20, object)
    frame = pd.DataFrame({7: mixed, "7\n": np.arange(180) % 2 == 0, "empty": None})
    frame["wait"] = np.arange(180).astype("m8[s]")
    original = GradientBoostingRegressor(
        n_estimators=3, min_samples_leaf=2, categorical_features=["7\n", "empty"]
    ).fit(frame, np.arange(180) % 9)
    loaded = save_and_load(original, path)
    assert repr(loaded.model_.encoding.schema) == repr(original.model_.encoding.schema)
    assert_array_equal(loaded.predict(frame), original.predict(frame))


SCALARS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.decimals()),
    *(st.fractions(), st.dates(), st.times(), st.datetimes(), st.timedeltas()),
).filter(lambda value: not getattr(value, "fold", 0))


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.recursive(
        SCALARS,
        lambda inner: (
            st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers() | st.text(), inner)
        ),
        max_leaves=6,
    )
)
def test_values_round_trip_through_strict_json(value):
    assert repr(decode_value(json.loads(json.dumps(encode_value(value), allow_nan=False)))) == repr(
        value
    )


def test_parameters_of_any_container_type_refit_identically_after_loading(path):
    frame, score = make_mixed_table()
    original = GradientBoostingClassifier(
        n_estimators=np.int64(3),
        class_weight={np.False_: 1, True: np.float32(2.5)},
        categorical_features=pd.Index(["grade"]),
        interaction_cst=[{0, 1}, range(2, 4), (4, "day")],
        monotonic_cst=np.array([1, 0, 0, 0, 0, 0]),
    ).fit(frame, score > 2)
    refitted = clone(save_and_load(original, path)).fit(frame, score > 2)
    assert_array_equal(refitted.predict_proba(frame), original.predict_proba(frame))


def test_early_stopped_model_is_truncated_at_its_best_iteration(path):
    original = GradientBoostingRegressor(
        n_estimators=200, learning_rate=0.8, early_stopping=True, n_iter_no_change=3
    ).fit(X, Y)
    loaded = save_and_load(original, path)
    assert loaded.n_iter_ == np.argmin(loaded.validation_score_) + 1 < len(loaded.validation_score_)
    assert_array_equal(list(loaded.staged_predict(X)), list(original.staged_predict(X)))


def test_model_with_zero_rounds_round_trips(path):
    with pytest.warns(UserWarning, match="no better than chance"):
        original = AdaBoostClassifier().fit(np.zeros((6, 1)), [0, 1, 2] * 2)
    assert_equal(
        collect_predictions(save_and_load(original, path), [[1.0]]),
        collect_predictions(original, [[1.0]]),
    )


def test_model_fitted_on_sparse_input_round_trips(path):
    sparse = scipy.sparse.csr_array(X * (X > 0))
    original = GradientBoostingRegressor(n_estimators=3).fit(sparse, Y)
    assert_array_equal(save_and_load(original, path).predict(sparse), original.predict(sparse))


def test_gpu_trained_model_loads_without_cupy(path):
    header, arrays = parse_model_file("regression")
    header["parameters"]["device"] = header["training"]["device"] = "cuda:1"
    path.write_bytes(build_model_file(header, arrays))
    path.with_name("cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    script = (
        "import os, sys; sys.path.insert(0, os.path.dirname(sys.argv[1]));"
        "import accelboost, json, pandas;"
        "model = accelboost.load(sys.argv[1]);"
        "rows = pandas.DataFrame(json.load(open(sys.argv[2])));"
        "print(json.dumps([model.device_, model.predict(rows).tolist()]));"
        "assert not {'onnx', 'treelite'} & sys.modules.keys()"
    )
    command = [sys.executable, "-W", "error", "-c", script, path, DIRECTORY / "inputs.json"]
    device, predictions = json.loads(subprocess.check_output(command))
    assert device == "cuda:1"
    assert_allclose(predictions, json.loads((DIRECTORY / "regression.json").read_text())["predict"])


def test_missing_and_unknown_parameters_are_tolerated(path):
    header, arrays = parse_model_file("regression")
    del header["parameters"]["max_bins"]
    header["parameters"]["novelty"] = header["training"]["settings"]["novelty"] = 3
    header["remark"], arrays["extra"] = "ignored", np.zeros(2)
    with pytest.warns(UserWarning, match="novelty"):
        loaded = load_bytes(
            build_model_file(header | {"arrays": describe_arrays(arrays)}, arrays), path
        )
    assert loaded.max_bins == GradientBoostingRegressor().max_bins
    expected = accelboost.load(DIRECTORY / "regression.abm").predict(load_stored_inputs())
    assert_array_equal(loaded.predict(load_stored_inputs()), expected)


# User-defined objects


def custom_loss(xp, y, score):
    return 2 * (score - y), xp.ones_like(score)


def custom_metric(xp, y, predictions):
    return xp.abs(y - predictions)


@pytest.mark.parametrize("name, function", [("loss", custom_loss), ("scoring", custom_metric)])
def test_loaded_callable_parameter_must_be_set_again_before_refitting(name, function, path):
    original = GradientBoostingRegressor(n_estimators=3, **{name: function}).fit(X, Y)
    loaded = save_and_load(save_and_load(original, path), path)
    assert_array_equal(loaded.predict(X), original.predict(X))
    for estimator in (loaded, clone(loaded), pickle.loads(pickle.dumps(loaded))):
        with pytest.raises(ValueError, match=f"'{name}'.*{function.__name__}.*set_params"):
            estimator.fit(X, Y)
    loaded.set_params(n_estimators=6, warm_start=True, **{name: function}).fit(X, Y)
    assert_array_equal(loaded.predict(X), original.set_params(n_estimators=6).fit(X, Y).predict(X))


def test_callbacks_and_rng_objects_are_not_saved_and_warm_start_matches(path):
    def make_model(n_rounds):
        return GradientBoostingRegressor(
            n_estimators=n_rounds,
            subsample=0.5,
            random_state=np.random.RandomState(1),
            callbacks=[lambda progress: None],
        )

    loaded = save_and_load(make_model(3).fit(X, Y), path)
    assert loaded.callbacks is loaded.random_state is None
    loaded.set_params(n_estimators=6, warm_start=True).fit(X, Y)
    assert_array_equal(loaded.predict(X), make_model(6).fit(X, Y).predict(X))


@pytest.mark.parametrize("learner", [GaussianNB(), DecisionTreeClassifier(ccp_alpha=0.01)])
def test_saving_an_external_estimator_is_rejected(learner, path):
    with pytest.raises(TypeError, match=r"estimator=.*pickle"):
        AdaBoostClassifier(learner, n_estimators=2).fit(X, Y > 0).save(path)
    assert not list(path.parent.iterdir())


def test_saving_custom_label_types_and_subclasses_is_rejected(path):
    class Pet(str, Enum):  # noqa: UP042
        CAT, DOG = "cat", "dog"

    class Mine(AdaBoostClassifier):
        pass

    with pytest.raises(TypeError, match=r"Pet.*pickle"):
        AdaBoostClassifier(n_estimators=2).fit(X, np.fromiter([*Pet] * 60, object)).save(path)
    with pytest.raises(TypeError, match=r"Mine.*pickle"):
        Mine(n_estimators=2).fit(X, Y > 0).save(path)


# Writing


def test_saving_an_unfitted_estimator_is_rejected(path):
    with pytest.raises(NotFittedError):
        AdaBoostClassifier().save(path)


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_failed_save_keeps_the_old_file_and_leaves_no_temporary_file(error, path, monkeypatch):
    def raise_error(descriptor):
        raise error

    estimator = get_fitted_case("samme")
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        estimator.save(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"old"}


def test_invalid_model_is_not_written(path):
    estimator = copy.copy(get_fitted_case("regression"))
    estimator = replace_model_fields(estimator, base=np.array([np.inf]))
    with pytest.raises(ValueError, match=r"Cannot save.*not finite"):
        estimator.save(path)
    assert not path.exists()


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")
def test_save_preserves_permissions_and_follows_symlinks(path):
    reference_file, link = path.with_name("plain"), path.with_name("link")
    reference_file.write_bytes(b"")
    get_fitted_case("samme").save(str(path))
    assert path.stat().st_mode == reference_file.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    get_fitted_case("r2").save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert type(accelboost.load(path)) is type(get_fitted_case("r2"))


def test_invalid_save_path_raises_a_descriptive_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.model"):
        get_fitted_case("samme").save(tmp_path / "absent" / "model")
    with pytest.raises(ValueError, match="regular file"):
        get_fitted_case("samme").save(tmp_path)


# Invalid files


def test_truncated_or_modified_file_is_rejected(path):
    contents = (DIRECTORY / "samme.abm").read_bytes()
    for offset in [*range(40), *range(40, len(contents), 53), len(contents) - 1]:
        with pytest.raises(ValueError, match=r"model\.abm.*cut short"):
            load_bytes(contents[:offset], path)
        with pytest.raises(ModelFileError, match="checksum" if offset >= 28 else None):
            load_bytes(
                contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :], path
            )
    with pytest.raises(ModelFileError, match="too long"):
        load_bytes(contents + b"\n", path)


@pytest.mark.parametrize(
    "contents, message",
    [
        (build_model_file({}, {}, version=5), r"version is 5.*Upgrade"),
        (pickle.dumps([1] * 50), "not an accelboost model"),
        (build_model_file(b"[" * 100_000, {}), "not JSON"),
        (build_model_file(b"\xff", {}), "not JSON"),
        (build_model_file([], {}), "not an object"),
    ],
    ids=["newer", "pickle", "nested", "binary", "list"],
)
def test_unsupported_file_contents_are_rejected(contents, message, path):
    with pytest.raises(ModelFileError, match=message):
        load_bytes(contents, path)


@pytest.mark.parametrize(
    "case, name, index, value, message",
    [
        ("pairs", "nodes.left", 0, 10**6, "child"),
        ("pairs", "nodes.left", 0, -1, "child"),
        ("pairs", "nodes.left", 0, 0, "child"),
        ("pairs", "nodes.left", 1, 1, "child"),
        ("pairs", "nodes.left", -1, 1, "child"),
        ("pairs", "nodes.feature", 0, 99, "feature that does not exist"),
        ("pairs", "nodes.feature", 0, -1, "feature that does not exist"),
        ("pairs", "nodes.categorical", ..., False, "categorical"),
        ("pairs", "nodes.categorical", ..., True, "categorical"),
        ("pairs", "nodes.members", 0, -1, "set of categories"),
        ("pairs", "nodes.threshold", 0, np.nan, "threshold"),
        ("pairs", "nodes.values", -1, np.inf, "not finite"),
        ("pairs", "nodes.gain", 0, np.nan, "not finite"),
        ("pairs", "nodes.count", 0, 0, "count"),
        ("pairs", "trees.roots", 1, 0, "roots"),
        ("pairs", "trees.roots", -1, 2**62, "shape"),
        ("pairs", "base", 0, np.nan, "not finite"),
        ("pairs", "lookup.2.values", 1, 63, "category number"),
        ("pairs", "lookup.3.values", 1, np.inf, "infinite"),
        ("pairs", "lookup.7.pairs", 5, 0, "ascend"),
        ("pairs", "lookup.7.pairs", -1, 2**40, "do not exist"),
        ("multiclass", "trees.outputs", 2, 3, "every output"),
        ("multiclass-shared", "trees.outputs", 0, 1, "every output"),
        ("samme", "rounds.votes", 0, 0, "vote"),
        ("r2", "rounds.votes", 1, -1, "vote"),
    ],
)
def test_invalid_arrays_with_a_valid_checksum_are_rejected(case, name, index, value, message, path):
    header, arrays = parse_model_file(case)
    arrays[name][index] = value
    with pytest.raises(ModelFileError, match=message):
        load_bytes(build_model_file(header, arrays), path)


def build_single_tree_file(left):
    """Return the bytes of a model file with one tree, whose left-child indices are `left`."""
    header, arrays = parse_model_file("regression")
    for name, array in arrays.items():
        if name.startswith("nodes."):
            arrays[name] = np.zeros((len(left), *array.shape[1:]), array.dtype)
        elif name.startswith(("rounds.", "trees.outputs")):
            arrays[name] = array[:1]
    arrays["nodes.left"][:], arrays["nodes.count"][:] = left, 1
    arrays["trees.roots"] = np.array([0, len(left)], "<i8")
    return build_model_file(header | {"arrays": describe_arrays(arrays)}, arrays)


def test_cycles_and_excessive_depth_are_rejected(path):
    def make_chain(depth):
        return [*(left for level in range(depth) for left in (2 * level + 1, 0)), 0]

    assert load_bytes(build_single_tree_file(make_chain(128)), path).n_iter_ == 1
    with pytest.raises(ModelFileError, match="deep"):
        load_bytes(build_single_tree_file(make_chain(129)), path)
    with pytest.raises(ModelFileError, match="child"):
        load_bytes(build_single_tree_file([1, 0, 0, 3, 0]), path)


def test_small_file_cannot_cause_a_large_allocation(path):
    header, arrays = parse_model_file("regression")
    header["model"]["columns"] = {"count": 2**24, "names": None, "special": []}
    header["model"]["lookups"] = []
    arrays["nodes.categorical"][:] = False
    wide_file = build_model_file(header, arrays)
    header["arrays"][0]["shape"] = [2**30]
    tracemalloc.start()
    try:
        assert load_bytes(wide_file, path).n_features_in_ == 2**24
        with pytest.raises(ModelFileError, match="larger than the file"):
            load_bytes(build_model_file(header, arrays), path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


FUZZ_NUMBERS = [-1, 0, 1, 2, 3, 7, 64, 2**31 - 1, 2**31, 2**63 - 1, -(2**63), 1e300, np.nan, np.inf]
FUZZ_VALUES = [
    *FUZZ_NUMBERS,
    *(None, True, 10**400, "", "auto", "level", "logit", "date", "weighted median"),
    *("|O", "<f4", ">f8", "<U2", "|b1", "<M8[xx]", "adaboost regressor", [], [[]], [2, 2], {}),
    *({"float": "x"}, {"set": [[]]}, {"map": [1]}, {"fraction": [1, 0]}, {"decimal": "sNaN"}),
    *({"duration": 10**30}, {"decision tree": 1}, {"not saved": None}, {"bytes": "00"}),
]


def iterate_json_entries(record):
    """Yield `(container, key)` for each nested JSON entry, up to 8 entries per list."""
    for key in list(record) if isinstance(record, dict) else range(len(record))[:8]:
        yield record, key
        if isinstance(record[key], dict | list):
            yield from iterate_json_entries(record[key])


def corrupt_model_file(header, arrays, rng):
    """Apply one random mutation to `header` or `arrays`, in place."""

    def choose_item(items):
        return items[rng.integers(len(items))]

    mutation, name = rng.integers(8), choose_item([name for name in arrays if arrays[name].size])
    flat = arrays[name].reshape(-1)
    if mutation < 4:
        record, key = choose_item(list(iterate_json_entries(header)))
        record[key] = copy.deepcopy(choose_item(FUZZ_VALUES))
        if mutation == 0:
            del record[key]
    elif mutation == 4:
        flat.view(np.uint8)[rng.integers(flat.nbytes)] = rng.integers(256)
    elif mutation == 5:
        flat[rng.integers(flat.size)] = choose_item(flat)
    elif mutation == 6:
        with np.errstate(all="ignore"):
            flat[rng.integers(flat.size)] = np.array(choose_item(FUZZ_NUMBERS)).astype(flat.dtype)
    else:
        array = arrays[name]
        arrays[name] = choose_item(
            [array[1:], array[:0], array[::-1], np.repeat(array, 2, axis=-1)]
        )
        header["arrays"] = describe_arrays(arrays)


def traverse_trees(model, rows):
    """Return the leaf values, with shape `(n_trees, n_rows, n_outputs)`, using bounds checks."""
    forest, features = model.ensemble, model.encoding.read(rows).compute_matrix()
    leaf_values = np.zeros((forest.n_trees, len(features), len(model.base)))
    for index, output in enumerate(forest.outputs):
        tree = forest.slice_trees(index, index + 1)
        for row, values in enumerate(features):
            node = 0
            while tree.left[node]:
                value = values[tree.feature[node]]
                if np.isnan(value):
                    goes_right = tree.missing_right[node]
                elif tree.categorical[node]:
                    goes_right = tree.category_bitset[node] >> int(value) & 1
                else:
                    goes_right = value > tree.threshold[node]
                assert tree.left[node] > node and tree.feature[node] >= 0
                node = tree.left[node] + goes_right
            leaf_values[index, row, output + np.arange(tree.values.shape[1])] = tree.values[node]
    return leaf_values


@pytest.mark.parametrize(
    "name", ["pairs", "samme", "sklearn-tree", "r2", "multiclass", "outputs-shared", "ranker"]
)
def test_fuzzed_files_are_rejected_or_match_reference_traversal(name, path):
    rng = np.random.default_rng(list(name.encode()))
    rows = load_stored_inputs()[:4]
    n_checked = 0
    for _ in range(300):
        header, arrays = parse_model_file(name)
        corrupt_model_file(header, arrays, rng)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                loaded = load_bytes(build_model_file(header, arrays), path)
        except ModelFileError:
            continue
        model = loaded.model_
        if (
            model.encoding.schema
            != accelboost.load(DIRECTORY / f"{name}.abm").model_.encoding.schema
        ):
            continue  # a valid model with a different schema
        leaf_values, n_checked = traverse_trees(model, open_table(rows)), n_checked + 1
        scores = predict_raw_scores(loaded, rows)
        if not model.is_additive:
            assert np.all((leaf_values == scores).any(axis=0))
        else:
            assert_array_equal(scores, sum(leaf_values, model.base))
        assert len(loaded.predict(rows)) == len(rows)
    assert 30 < n_checked < 200
