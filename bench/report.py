"""Text tables and a chart of benchmark results."""

from itertools import groupby
from pathlib import Path

import numpy as np

from .model_specs import ACCELBOOST
from .runner import Result


def print_case(results: list[Result]) -> None:
    """Print one row for each library's result on one case."""
    print(f"\n{results[0].case} ({results[0].device})")
    print(f"  {'':22}{'seconds':>10}{'rows×rounds/s':>15}{'test loss':>11}{'MiB':>7}{'ratio':>8}")
    for result in results:
        print(
            f"  {result.library:22}{result.seconds:10.4g}{result.row_rounds_per_second:15.3g}"
            f"{result.loss:11.5g}{result.megabytes:7.0f}{result.ratio:8.2f}"
            + ("  <- reference" if result.is_reference else ""),
            flush=True,
        )


def print_summary(results: list[Result]) -> None:
    """Print accelboost's speedup over the reference peer, and its loss ratio, for each case."""
    print("\nSummary: reference peer's time / accelboost's, and accelboost's loss / best peer's")
    for base in (result for result in results if result.library == ACCELBOOST):
        peers = [
            result
            for result in results
            if (result.case, result.device) == (base.case, base.device) and result is not base
        ]
        line = f"  {base.case:44}{base.device:5}{base.seconds:10.4g} s"
        for reference in (peer for peer in peers if peer.is_reference):
            best_loss = min((peer.loss for peer in peers if peer.loss > 0), default=np.nan)
            line += f"{reference.ratio:9.2f}x {reference.library:22}{base.loss / best_loss:7.3f}"
        print(line)


def print_accuracy(results: list[Result]) -> None:
    """Print the geometric means over datasets of each library's loss and time over CatBoost's."""
    catboost_results = {result.case: result for result in results if result.library == "CatBoost"}
    print("\nGeometric means, CatBoost = 1")
    for library in dict.fromkeys(result.library for result in results if catboost_results):
        ratios = [
            (result.loss / baseline.loss, result.seconds / baseline.seconds)
            for result in results
            if result.library == library and (baseline := catboost_results.get(result.case))
        ]
        loss, seconds = np.exp(np.log(ratios).mean(axis=0))
        print(f"  {library:22}loss {loss:.3f}   time {seconds:.3f}")


def draw_chart(results: list[Result], path: Path) -> None:
    """Save a bar chart of the speedup over the fastest peer, omitting ratios of 100 or more."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    peers = (
        result for result in results[::-1] if result.library != ACCELBOOST and result.ratio < 100
    )
    by_case = groupby(peers, lambda peer: (peer.case, peer.device))
    references = [min(group, key=lambda peer: peer.seconds) for _, group in by_case]
    figure = Figure(figsize=(8, 1 + 0.24 * len(references)), layout="constrained")
    ax = figure.subplots()
    ratios = np.array([reference.ratio for reference in references])
    colors = np.where(ratios >= 2, "#2a7f62", np.where(ratios >= 1, "#d9a441", "#c0504d"))
    ax.barh(range(len(references)), ratios - 1, left=1, color=colors)
    for index, reference in enumerate(references):
        label = f" {reference.ratio:.1f}x {reference.library}"
        ax.text(max(reference.ratio, 1), index, label, size=7, va="center")
    names = [
        reference.case + ("" if reference.device == "cpu" else ", GPU") for reference in references
    ]
    ax.set_yticks(range(len(references)), names, size=8, parse_math=False)
    ax.set(
        xscale="log",
        xlim=(0.7 * ratios.min(initial=1), 2.5 * ratios.max(initial=2)),
        ylim=(-1, len(references)),
    )
    ax.set_xlabel("accelboost's speed over the fastest peer's")
    ax.set_xticks([1, 2, 3, 5, 10], ["1x", "2x", "3x", "5x", "10x"])
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.axvline(1, color="black", linewidth=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
