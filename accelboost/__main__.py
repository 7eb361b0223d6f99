"""Checks an installation, or compiles its kernels ahead of their first use."""

import argparse
import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

from . import GradientBoostingClassifier, show_versions
from .backends.devices import probe_gpu
from .estimators.warm_up import generate_warm_up_jobs


def check_installation(device: str) -> None:
    """Print the library versions, and time two fits of a small classifier on `device`."""
    show_versions()
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    model = GradientBoostingClassifier(n_estimators=100, device=device)
    for label in ("first fit, including compilation", "second fit"):
        start = time.perf_counter()
        model.fit(X, y)
        print(f"{label}: {time.perf_counter() - start:.2f} s on {model.device_}")
    print(f"test accuracy on handwritten digits: {model.score(X_test, y_test):.1%}")


def compile_kernels(devices: list[str]) -> None:
    """Compile and cache the commonly used kernels for each of `devices`."""
    start = time.perf_counter()
    for job in tqdm(
        [job for device in devices for job in generate_warm_up_jobs(device)], disable=None
    ):
        job()
    print(f"Kernels for {' and '.join(devices)} were ready in {time.perf_counter() - start:.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m accelboost", description=__doc__)
    parser.add_argument(
        "command",
        nargs="?",
        choices=["check", "compile"],
        help="check (the default) trains on a small dataset; compile populates the kernel cache",
    )
    command = parser.parse_args().command
    devices = ["cpu", "cuda"] if probe_gpu(None).usable else ["cpu"]
    if command == "compile":
        compile_kernels(devices)
    else:
        check_installation(devices[-1])


if __name__ == "__main__":
    main()
