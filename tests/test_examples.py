"""Run docs/examples, and check the values reported in docs/examples.md."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Yield a function that runs an example script and returns its global variables."""

    def run(name):
        namespace = runpy.run_path(str(DOCS_DIRECTORY / "examples" / f"{name}.py"))
        assert (tmp_path / f"{name}.png").exists()
        assert (DOCS_DIRECTORY / "images" / f"{name}.png").exists()
        return SimpleNamespace(**namespace)

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield run
    plt.close("all")


def test_ten_points_example_matches_docs(run_example):
    example = run_example("ten_points")
    assert_allclose(example.model.estimator_weights_, np.log([7 / 3, 11 / 3, 19 / 3]))
    assert list(example.model.staged_score(example.X, example.y)) == [0.7, 0.7, 1.0]


def test_breast_cancer_example_matches_docs(run_example):
    example = run_example("breast_cancer")
    assert f"{example.accuracy:.1%}" == "96.5%"
    assert example.confusion.tolist() == [[86, 2], [3, 52]]


def test_flights_example_matches_docs(run_example):
    example = run_example("flights")
    expected = {"logistic regression": 0.647, "random forest": 0.700, "stumps": 0.714}
    assert example.roc_aucs == pytest.approx(expected, abs=0.003)
    summer, autumn, december = (
        example.shapes["day of year"](np.arange(*days)).mean()
        for days in [(165, 210), (245, 320), (340, 358)]
    )
    assert min(summer, december) > autumn + 0.5


def test_noisy_curve_example_matches_docs(run_example):
    example = run_example("noisy_curve")
    model, rounds = example.model, np.array([1, 10, 13, 25, 50])
    assert example.stopped.n_iter_ == model.validation_score_.argmin() + 1 == 13
    assert_allclose(model.train_score_[rounds - 1], [0.774, 0.392, 0.371, 0.337, 0.271], atol=1e-3)
    assert_allclose(
        model.validation_score_[rounds - 1], [0.744, 0.417, 0.412, 0.432, 0.473], atol=1e-3
    )


def test_flipped_labels_example_matches_docs(run_example):
    example = run_example("flipped_labels")
    expected = {
        "samme": (0.116, 0.139, 134),
        "real": (0.058, 0.134, 130),
        "gentle": (0.058, 0.132, 133),
        "logit": (0.060, 0.125, 130),
    }
    for algorithm, (clean, noisy, n_detected) in expected.items():
        assert example.errors[algorithm] == pytest.approx([clean, noisy], abs=0.002)
        assert example.detected_counts[algorithm] == pytest.approx(n_detected, abs=3)
    assert min(expected, key=lambda algorithm: example.errors[algorithm][1]) == "logit"
