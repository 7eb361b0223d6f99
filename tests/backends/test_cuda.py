"""The CUDA backend without a GPU: real CuPy and compiled kernels, on the emulator."""

import os
import platform
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = [
    pytest.mark.xdist_group("cuda"),
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64")
        or not (shutil.which("gcc") and find_spec("cupy") and find_spec("elftools")),
        reason="the emulator needs Linux on x86-64, gcc and the dev extra",
    ),
]


def run_on_emulator(*arguments):
    result = subprocess.run(
        [ROOT / "ci/emulate", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHON": sys.executable},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def test_gpu_tests_pass_on_emulator():
    assert "needs a GPU" not in run_on_emulator("-m", "pytest", "-q", "tests/gpu", "tests/emulator")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("sys.modules['numba_cuda'] = None", "numba_cuda is not installed"),
        ("import cuda.core; cuda.core.Linker = None", "KernelError: The kernel hash_rows did not"),
    ],
    ids=["no numba-cuda", "a broken toolkit"],
)
def test_gpu_is_unusable_without_working_compiler(tmp_path, monkeypatch, fault, cause):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    output = run_on_emulator(
        "-c", f"import sys; {fault}; import accelboost; accelboost.show_versions()"
    )
    assert cause in output.partition("because no GPU is usable:")[2]
