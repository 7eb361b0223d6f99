"""Measures the time, test loss and peak memory of every library on one case."""

import ctypes
import gc
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics

from accelboost.backends.cpu.backend import to_numpy

from .cases import Case
from .datasets import DataSplit
from .model_specs import ACCELBOOST, QUANTILE, ModelSpec, Workload, get_model_specs
from .timing import Timer, Timing, repeat_measurements

LOSS_TOLERANCE = 0.005  # relative; a peer within it counts as equally accurate
TIME_LIMIT_SECONDS = 20.0  # a library that has run this long in total is not repeated
ONE_ROW_CALLS, CONTRIBUTION_ROWS = 300, 5000


@dataclass
class Result:
    """The measurements of one library on one case and device."""

    case: str
    device: str
    library: str
    seconds: float = np.inf
    row_rounds_per_second: float = np.nan
    loss: float = np.nan
    megabytes: float = np.nan  # peak memory, excluding the input
    ratio: float = np.nan  # this library's time divided by accelboost's
    is_reference: bool = False  # the fastest equally accurate peer, or else the fastest peer

    def to_record(self) -> dict[str, Any]:
        """Return the record that `--json` writes, with None for NaN."""
        record = {key: value if value == value else None for key, value in asdict(self).items()}
        record["rival"] = record.pop("is_reference")
        return record


def run_case(case: Case, device: str, repeats: int, excluded: Collection[str] = ()) -> list[Result]:
    """Return the result of each library whose name is not in `excluded`, accelboost's first."""
    split = case.load_split()
    runners = [
        _LibraryRunner(case, split, spec, device)
        for spec in get_model_specs(case.workload, split, device, case.operation)
        if spec.name not in excluded
        and (case.peers is None or spec.name in (ACCELBOOST, *case.peers))
    ]
    measurements = [runner.measure_operation for runner in runners]
    timings = repeat_measurements(
        measurements, repeats=repeats, warm_up=measurements[0], time_limit=TIME_LIMIT_SECONDS
    )
    results = [runner.build_result(timing) for runner, timing in zip(runners, timings, strict=True)]

    accelboost_result, *peers = results
    for result in results:
        result.ratio = result.seconds / accelboost_result.seconds
    max_loss = accelboost_result.loss * (1 + LOSS_TOLERANCE)
    candidates = [peer for peer in peers if not peer.loss > max_loss]
    if case.operation != "fit" or case.workload.adaboost or not candidates:
        candidates = peers
    if candidates:
        min(candidates, key=lambda peer: peer.seconds).is_reference = True
    return results


class _LibraryRunner:
    """One library's copy of the data, its model and its measurements on one case."""

    def __init__(self, case: Case, split: DataSplit, spec: ModelSpec, device: str):
        self._case, self._split, self._spec, self._device = case, split, spec, device
        self._X, self._X_test = (
            self._to_device(spec.preprocess(X)) for X in (split.X, split.X_test)
        )
        self._y, self._model = self._to_device(split.y), None
        self._loss = self._peak_bytes = np.nan

    def _to_device(self, data: Any) -> Any:
        if self._device == "cpu" or not isinstance(data, np.ndarray):
            return data
        import cupy

        return cupy.asarray(data)

    def measure_operation(self) -> Timing:
        """Time the case's operation once, and record the peak memory and the test loss."""
        if self._case.operation != "fit" and self._model is None:
            self._fit_model()
        function, _, call_count = self._bind_operation()
        uses_cupy = self._spec.name == ACCELBOOST
        with track_peak_memory(self._device, uses_cupy) as peak, Timer(self._device) as timer:
            for _ in range(call_count):
                function()
        [self._peak_bytes] = peak
        if np.isnan(self._loss) and self._spec.round_fraction == 1:
            workload = self._case.workload
            self._loss = compute_test_loss(self._model, self._X_test, self._split, workload)
        return timer.elapsed

    def build_result(self, timing: Timing) -> Result:
        """Return the result, with `timing` scaled to one call and to all of the rounds."""
        _, row_count, call_count = self._bind_operation()
        workload = self._case.workload
        seconds = timing.wall_seconds / (call_count * self._spec.round_fraction)
        row_rounds = np.nan if workload.use_defaults else row_count * workload.n_estimators
        return Result(
            case=self._case.name,
            device=self._device,
            library=self._spec.name,
            seconds=seconds,
            row_rounds_per_second=row_rounds / seconds,
            loss=self._loss,
            megabytes=self._peak_bytes / 2**20,
        )

    def _bind_operation(self) -> tuple[Callable[[], Any], int, int]:
        """Return the function to time, its rows per call, and the calls per measurement."""
        model: Any = self._model
        X, operation = self._X_test, self._case.operation
        if operation == "fit":
            return self._fit_model, len(self._y), 1
        if operation == "predict":
            return partial(self._spec.get_predict_function(model), X), X.shape[0], 1
        if operation in ("one row", "one frame", "one dict"):
            row = X[:1].to_dict("records")[0] if operation == "one dict" else X[:1]
            return partial(self._spec.get_predict_function(model), row), 1, ONE_ROW_CALLS
        X = X[:CONTRIBUTION_ROWS]
        if self._spec.name == ACCELBOOST:
            return lambda: model.predict_contributions(X), len(X), 1
        import xgboost

        return (
            lambda: model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True),
            len(X),
            1,
        )

    def _fit_model(self) -> None:
        self._model = self._spec.make_model().fit(self._X, self._y, **self._spec.fit_parameters)
        if self._device == "cuda" and not self._spec.has_used_gpu(self._model):
            raise RuntimeError(
                f"{self._spec.name} ran on the CPU although device='cuda'. Install a build with "
                "CUDA support, or exclude it with --without."
            )


def compute_test_loss(model: Any, X: Any, split: DataSplit, workload: Workload) -> float:
    """Return the training objective's loss on the test set.

    For AdaBoost, whose probabilities are poorly calibrated, return the error rate instead.
    """
    y = split.y_test
    if split.n_classes:
        probabilities = np.asarray(to_numpy(model.predict_proba(X)), np.float64)
        if workload.adaboost:
            return float(np.mean(probabilities.argmax(axis=1) != y))
        return float(-np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-15)).mean())
    scorers: dict[Any, Callable[[Any, Any], float]] = {
        None: metrics.root_mean_squared_error,
        "absolute_error": metrics.mean_absolute_error,
        "huber": metrics.mean_absolute_error,
        "quantile": lambda *pair: metrics.mean_pinball_loss(*pair, alpha=QUANTILE),
        "poisson": metrics.mean_poisson_deviance,
        "gamma": metrics.mean_gamma_deviance,
        "tweedie": lambda *pair: metrics.mean_tweedie_deviance(*pair, power=1.5),
    }
    return float(scorers[workload.loss](y, to_numpy(model.predict(X))))


@contextmanager
def track_peak_memory(device: str, uses_cupy: bool) -> Iterator[list[float]]:
    """Yield a one-item list that is set on exit to the peak growth in bytes (NaN if unknown)."""
    peak = [np.nan]
    gc.collect()
    if device == "cuda" and uses_cupy:
        import cupy

        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            yield peak
        peak[0] = pool.total_bytes()
    elif device == "cpu" and sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        initial_bytes = _read_peak_rss()
        yield peak
        peak[0] = _read_peak_rss() - initial_bytes
    else:
        yield peak


def _read_peak_rss() -> int:
    """Return the peak resident set size of this process in bytes."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
