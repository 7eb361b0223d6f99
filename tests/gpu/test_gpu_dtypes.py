"""GPU fits for every dtype of `X` and `y`. CuPy compiles separate kernels for each dtype."""

import numpy as np
import pytest
from gpu_helpers import check_against_cpu, make_estimator, make_float32_table

from accelboost import GradientBoostingClassifier

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_table_and_target_dtype_matches_cpu(dtype):
    X, y = make_float32_table(2)
    X = np.floor(np.abs(np.nan_to_num(X)) * 3).astype(dtype)
    model = make_estimator(GradientBoostingClassifier, n_estimators=1, max_depth=1)
    check_against_cpu(model, X, y.astype(dtype))
