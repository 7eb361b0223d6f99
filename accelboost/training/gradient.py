"""The trainers of gradient boosting and of ranking."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..boosting.gradient import GradientBooster
from ..boosting.loop import Booster, TrainingContext
from ..boosting.losses.base import Loss, make_constant_scores
from ..data.dataset import Dataset
from ..data.dependence.time_column import TimeRequest
from ..data.fit_data import check_offsets
from ..features.categorical.target_statistics import make_output_sets
from ..features.encoding import Encoding, Features
from ..kernels.layout import Array, HostArray
from ..kernels.ops.hashing import hash32
from ..learners.gradient_tree import GradientTreeLearner
from ..learners.growers.base import estimate_max_bytes
from ..learners.parameters import TreeSettings
from ..learners.quantizers import DerivativeProperties
from ..learners.round_robin import make_round_robin_learner
from ..model.links import Link
from ..model.model import add_linear_scores
from ..parameters import is_auto
from . import constraints
from .config import GradientConfig
from .linear import check_resumable, fit_linear_model
from .parameters import GradientParameters
from .schema import SchemaOptions
from .seeds import Stream
from .trainer import Inputs, Trainer

MIN_HESSIAN = 1e-3  # in a classifier's leaf; below this a Newton step is mostly noise


@dataclass(frozen=True, kw_only=True)
class GradientTrainer[Config: GradientConfig](Trainer[GradientParameters, Config]):
    """Fits trees to the gradients of a loss."""

    make_loss: Callable[[int], Loss]  # from the number of classes; a loss keeps state for one fit

    @property
    def schema_options(self) -> SchemaOptions:
        return super().schema_options._replace(
            monotonic_cst=self.parameters.monotonic_cst, offset_column=self.parameters.offset_column
        )

    @property
    def time_request(self) -> TimeRequest:
        linear_base = self.parameters.linear_base
        is_needed = is_auto(self.parameters.n_estimators) or linear_base not in ("auto", False)
        return super().time_request._replace(is_needed=is_needed)

    def count_outputs(self, rows: Dataset) -> int:
        return self.make_loss(rows.n_classes).count_outputs(rows)

    def check_config(self, inputs: Inputs, config: Config) -> None:
        rows, loss = inputs.rows, self.make_loss(inputs.rows.n_classes)
        n_outputs, label_rounds = loss.count_outputs(rows), config.label_rounds
        if config.category_pairs and self.parameters.interaction_cst is not None:
            raise ValueError("category_pairs=True would break interaction_cst. Leave one out.")
        if config.linear_base and not rows.table.is_exact:
            raise ValueError(
                "linear_base needs exact and dense columns, but X is binned or sparse. "
                "Pass linear_base=False."
            )
        loss.check_targets(rows, "y")
        if inputs.validation is not None:
            loss.check_targets(inputs.validation, "y_val")
        offset_name = "offset" if self.parameters.offset_column is None else "offset_column"
        check_offsets(rows.offsets, n_outputs, offset_name)
        if np.size(shift := config.quantile_shift) not in (1, n_outputs):
            raise ValueError(
                f"quantile_shift must be one number, or {n_outputs}, but is {shift!r}."
            )
        if label_rounds is not None and (
            loss.link is not Link.SIGMOID or len(label_rounds) != n_outputs
        ):
            raise ValueError(
                f"label_rounds needs a multilabel y with a column for each of its "
                f"{len(label_rounds)} items, but y has {rows.targets.shape[0]} column(s)."
            )
        if self.previous:
            model, expected = self.previous.model, (n_outputs, config.count_tree_outputs(n_outputs))
            if (len(model.base), model.get_forest("warm_start").values.shape[1]) != expected:
                raise ValueError(
                    "warm_start cannot change the number of outputs, or multi_strategy."
                )
            check_resumable(model, config, self.parameters)
        rows.backend.required_bytes = estimate_max_bytes(
            rows.table.n_elements, len(rows), n_outputs
        )

    def encode(self, inputs: Inputs, config: Config) -> TrainingContext:
        context, rows = super().encode(inputs, config), inputs.rows
        loss = self.make_loss(rows.n_classes)
        if config.linear_base and not self.previous:
            encoding, timeline = context.features.encoding, inputs.dependence.timeline
            seed = hash32(self.seed, Stream.LINEAR_SAMPLE)
            # A trial's model is not stored, and must show the series that the final one will have.
            min_rows = max(self.parameters.min_category_rows - inputs.is_trial, 1)
            linear = fit_linear_model(
                rows, encoding, timeline, loss, config, self.parameters, seed, min_rows
            )
            context = context._replace(linear=linear)
        if loss.quantiles and np.any(config.quantile_shift):
            # The model learns to compensate for an offset that only training has.
            shifts = np.resize(config.quantile_shift, loss.count_outputs(rows))
            return context._replace(rows=replace(rows, offsets=make_constant_scores(rows, -shifts)))
        return context

    def compute_residuals(self, rows: Dataset) -> tuple[list[Array], Dataset]:
        """With offsets, return the negative gradients, and weight the rows by their hessians.

        A category's mean is then its Newton step: for counts, the observed over the expected.
        """
        if rows.offsets is None:
            return super().compute_residuals(rows)
        backend, loss = rows.backend, self.make_loss(rows.n_classes)
        base = loss.compute_base_scores(rows)
        write_derivatives = loss.make_derivative_writer(rows, make_constant_scores(rows, base))
        gradients, hessians = (backend.empty(len(rows), "float32") for _ in range(2))
        weights, residuals = backend.zeros(len(rows), "float64"), []
        for outputs in make_output_sets(np.arange(len(base))):
            residuals.append(backend.zeros(len(rows), "float64"))
            for output in outputs.tolist():
                write_derivatives(output, gradients, hessians)
                residuals[-1] -= gradients
                weights += hessians
        return residuals, rows.with_weights(weights) if rows.max(weights) > 0 else rows

    def make_booster(self, context: TrainingContext, config: Config) -> Booster:
        rows, loss = context.rows, self.make_loss(context.rows.n_classes)
        width = config.count_tree_outputs(loss.count_outputs(rows))
        model = self.make_initial_model(
            context, loss.link, partial(_compute_intercepts, loss, context)
        )
        derivatives = DerivativeProperties(
            n_outputs=len(model.base),
            width=width,
            unit_hessian=loss.unit_hessian and rows.weights is None,
            well_scaled=loss.well_scaled,
            bounded=loss.bounded,
            max_step=loss.max_step,
        )
        make_learner = partial(self._make_learner, rows, config, derivatives)
        learner = make_round_robin_learner(context.features, config.derived_features, make_learner)
        return GradientBooster(context, learner, model, loss, config.label_rounds)

    def _make_learner(
        self, rows: Dataset, config: Config, derivatives: DerivativeProperties, features: Features
    ) -> GradientTreeLearner:
        tree = self._make_tree_settings(
            features.encoding, config, rows.n_classes, derivatives.width
        )
        return GradientTreeLearner(rows, features, tree, config.max_bins, derivatives)

    def _make_tree_settings(
        self, encoding: Encoding, config: Config, n_classes: int, n_tree_outputs: int
    ) -> TreeSettings:
        monotone = constraints.make_monotone_constraints(self.parameters.monotonic_cst, encoding)
        if monotone is not None and (n_classes > 2 or n_tree_outputs > 1):
            raise ValueError(
                "monotonic_cst does not apply to more than two classes, "
                "or to multi_strategy='shared'."
            )
        return TreeSettings(
            config.tree,
            min_hessian=MIN_HESSIAN if n_classes else 0.0,
            monotone_constraints=monotone,
            interactions=constraints.make_interaction_constraints(
                self.parameters.interaction_cst, encoding
            ),
        )


def _compute_intercepts(loss: Loss, context: TrainingContext) -> HostArray:
    """Return the base scores that minimize the loss, given any linear model."""
    rows = context.rows
    if context.linear is not None:
        offsets = make_constant_scores(rows, np.zeros(loss.count_outputs(rows)))
        add_linear_scores(rows.backend, context.linear, context.features, offsets)
        rows = replace(rows, offsets=offsets)
    return loss.compute_base_scores(rows)


class RankTrainer(GradientTrainer[GradientConfig]):
    """Gradient boosting on queries."""

    def check_distributable(self) -> None:
        raise ValueError(
            f"{self.name} cannot train on Dask collections, where a query's rows may lie on "
            "several workers. Call compute() on the data first."
        )
