"""Parameter validation of every public estimator, and the `classes_` setter."""

import inspect

import pytest

from accelboost import AdaBoostClassifier
from accelboost.estimators.registry import ESTIMATORS


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_every_parameter_is_validated(estimator_class):
    for name in inspect.signature(estimator_class).parameters:
        with pytest.raises(ValueError, match=f"'{name}' parameter of {estimator_class.__name__}"):
            estimator_class(**{name: object()}).fit([[0], [1]], [0, 1])


def test_classes_can_be_renamed():
    model = AdaBoostClassifier().fit([[0], [1]], [0, 1])
    model.classes_ = ["no", "yes"]
    assert model.predict([[1], [0]]).tolist() == ["yes", "no"]
    with pytest.raises(ValueError, match="needs 2 labels"):
        model.classes_ = ["one"]
