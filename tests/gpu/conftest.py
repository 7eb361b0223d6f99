"""Fixtures that apply to every GPU test."""

import emulator
import pytest

from accelboost.backends.devices import probe_gpu


@pytest.fixture(autouse=True, scope="session")
def require_gpu():
    """Skip the tests if no GPU is usable. On the emulator, fail them instead."""
    probe = probe_gpu(None)
    if not probe.usable:
        (pytest.fail if emulator.ACTIVE else pytest.skip)(f"needs a GPU: {probe.detail}")


@pytest.fixture(autouse=emulator.ACTIVE)
def assert_no_faults():
    """Assert that the emulator recorded no fault during the test.

    A fault fails its launch, but a test could expect an error or fall back to the CPU.
    """
    from emulator.state import counting

    with counting() as (traffic, _):
        yield
    assert traffic["faults"] == 0
