"""Signal handling and Hypothesis settings for all tests."""

import signal

from hypothesis import HealthCheck, settings

# Under nohup or in a background job SIGINT is ignored, and subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
