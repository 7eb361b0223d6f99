from . import ACTIVE

collect_ignore_glob = [] if ACTIVE else ["test_*.py"]  # test_cuda.py runs them with `ci/emulate`
