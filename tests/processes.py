"""Runs code in a new Python process."""

import os
import subprocess
import sys
from pathlib import Path

import accelboost

PACKAGE_DIRECTORY = Path(accelboost.__file__).parent


def start_python(code, *paths, **environment):
    """Start Python on `code`, with `paths` first on its import path and `environment` set."""
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [*paths, PACKAGE_DIRECTORY.parent]))
    return subprocess.Popen(
        [sys.executable, "-Pc", code],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for_output(process):
    """Wait for `process`, assert that it succeeded, and return its stdout and stderr."""
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output
