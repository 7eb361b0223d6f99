"""Loads a saved estimator."""

import os
from typing import Any

from ..file_fields import ModelFileError, get_choice
from ..storage.container import FilePath, read_file, unpack
from ..storage.estimator import read_estimator
from .registry import ESTIMATORS


def load(path: FilePath) -> Any:
    """Load an estimator that `save` wrote. No code from the file is executed.

    Parameters
    ----------
    path : str or path-like
        The model file, written by this release or an earlier one.

    Returns
    -------
    estimator
        The fitted estimator, of the class that was saved.

    Raises
    ------
    ValueError
        If the file is corrupt, or has a newer format than this release supports.
    """
    try:
        contents = unpack(read_file(path))
        estimator_class = get_choice(
            contents.header, "kind", {cls._spec.name: cls for cls in ESTIMATORS}
        )
        parameters, result = read_estimator(estimator_class, estimator_class._spec, contents)
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}: {error}.") from None
    return estimator_class(**parameters)._copy_with_result(result)
