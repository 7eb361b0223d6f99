"""Run the code in docs/guides, and check the reported results.

The test for `<name>.md` must be named `test_<name>`.
"""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

GUIDES_DIRECTORY = Path(__file__).parents[1] / "docs" / "guides"


@pytest.fixture
def run_guide(tmp_path, monkeypatch):
    """Return a function that runs a guide's Python blocks and returns their global variables."""

    def run(name):
        page, namespace = (GUIDES_DIRECTORY / f"{name}.md").read_text("utf-8"), {}
        exec(
            "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)),
            namespace,
        )
        return SimpleNamespace(**namespace)

    monkeypatch.chdir(tmp_path)
    return run


def test_every_guide_has_a_test():
    assert all(f"test_{page.stem}" in globals() for page in GUIDES_DIRECTORY.glob("*.md"))


def test_forecasting(run_guide):
    guide = run_guide("forecasting")
    assert guide.error < 0.7 * guide.naive_error
    assert guide.covered == pytest.approx(0.9, abs=0.08)
    assert guide.chosen == {"time_column": "day", "linear_base": True, "trend": "series"}
    retrained = guide.model.predict(guide.X[guide.future])
    assert retrained.mean() == pytest.approx(guide.recent_sales.mean(), rel=0.1)


def test_customers(run_guide):
    guide = run_guide("customers")
    assert guide.known > guide.new + 0.3
    assert guide.grouped_score > guide.plain_score + 0.1
    assert guide.returning_score > guide.grouped_score + 0.3


def test_insurance(run_guide):
    guide = run_guide("insurance")
    assert 1.5 < guide.at_20 / guide.at_50 < 3
    assert np.all(np.diff(guide.shapes["power"](np.arange(40, 200))) >= 0)
    assert list(guide.totals["cost"] / guide.totals["premium"]) == pytest.approx([1] * 3, abs=0.1)


def test_rare_classes(run_guide):
    guide = run_guide("rare_classes")
    assert guide.y.mean() == pytest.approx(1 / 30, abs=0.005)
    assert guide.precision > 5 * guide.y_test.mean()
    assert guide.predicted == pytest.approx(guide.observed, abs=0.02)
    assert guide.inflated.mean() > 3 * guide.chance.mean()
    assert guide.by_cost < 0.7 * guide.by_default


def test_ranking(run_guide):
    guide = run_guide("ranking")
    assert guide.ndcg > guide.simple_ndcg + 0.1
    assert guide.best["in_stock"].all()


def test_web_service(run_guide):
    guide = run_guide("web_service")
    assert guide.usual == (200, {"risk": pytest.approx(0.5 * 12 / 35, abs=0.07)})
    assert guide.unknown[0] == 200
    assert guide.incomplete[0] == 400
    assert "income" in guide.incomplete[1]["error"]
