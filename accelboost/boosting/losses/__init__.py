"""Loss functions. Each declares its own properties, so the boosting loop never checks its type."""

from typing import Any

from . import classification, regression
from .base import Loss
from .custom import CustomLoss

# Keyed by the value of the `loss` parameter. The first entry is the default.
CLASSIFICATION_LOSSES: dict[str, type[Loss]] = {
    "log_loss": classification.BinaryLogLoss,
    "exponential": classification.ExponentialLoss,
}
REGRESSION_LOSSES: dict[str, type[Loss]] = {
    "squared_error": regression.SquaredError,
    "absolute_error": regression.AbsoluteError,
    "huber": regression.Huber,
    "quantile": regression.Quantile,
    "poisson": regression.Poisson,
    "gamma": regression.Gamma,
    "tweedie": regression.Tweedie,
}


def make_loss(parameters: Any, n_classes: int) -> Loss:
    """Return the loss that an estimator's `parameters` select. `n_classes` is 0 for regression."""
    registry, requested = CLASSIFICATION_LOSSES if n_classes else REGRESSION_LOSSES, parameters.loss
    if requested != "quantile" and len(regression.get_requested_quantiles(parameters)) > 1:
        raise ValueError(
            f"Multiple values of quantile need loss='quantile', but loss is {requested!r}."
        )
    if callable(requested):
        return CustomLoss(
            requested, next(iter(registry.values())).from_parameters(parameters, n_classes)
        )
    return registry[requested].from_parameters(parameters, n_classes)


def make_classification_loss(parameters: Any, n_classes: int) -> Loss:
    """Return a classifier's loss. `n_classes` is 0 for a multilabel target."""
    if n_classes:
        return make_loss(parameters, n_classes)
    if parameters.loss != "log_loss":
        raise ValueError(
            f"Multilabel targets need loss='log_loss', but loss is {parameters.loss!r}."
        )
    return classification.MultilabelLogLoss()
