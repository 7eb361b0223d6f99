"""Time accelboost and its peers on every available device."""

import argparse
import json
import sys
import traceback
from pathlib import Path

import accelboost
from accelboost.backends.devices import probe_gpu

from . import report
from .cases import SUITES, iterate_cases
from .runner import Result, run_case


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="suite",
        help=f"any of {', '.join(SUITES)}; by default core, flights and, with --folder, folder",
    )
    parser.add_argument(
        "--folder", dest="directory", type=Path, help="Parquet files with the label in `target`"
    )
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="peers to exclude")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default, both if present")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="shrink the cases, for a smoke test")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path, help="an image file")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    options.suites = options.suites or [
        "core",
        "flights",
        *(["folder"] if options.directory else []),
    ]
    return options


def main() -> int:
    """Run the selected suites, and return the number of cases that failed."""
    options = parse_arguments()
    accelboost.show_versions()
    devices = [options.device] if options.device else ["cpu", "cuda"][: 1 + probe_gpu(None).usable]
    results: list[Result] = []
    failed = []
    cases = (
        case
        for suite in options.suites
        for case in iterate_cases(suite, options.directory, options.tiny)
    )
    for case in cases:
        for device in devices if options.only in case.name else []:
            try:
                case_results = run_case(case, device, options.repeats, options.without)
            except Exception:  # continue with the remaining cases
                traceback.print_exc()
                failed.append(case.name)
                continue
            report.print_case(case_results)
            results += case_results
            if options.json:
                records = [result.to_record() for result in results]
                options.json.write_text(json.dumps(records, indent=1))
    report.print_summary(results)
    if "defaults" in options.suites:
        report.print_accuracy(results)
    if options.chart:
        report.draw_chart(results, options.chart)
    for name in failed:
        print(f"  FAILED: {name}")
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
