"""Random forests: each round fits a tree to the targets of a bootstrap sample."""

from abc import abstractmethod

import numpy as np
from scipy.special import pdtrc

from ..backends.base import Namespace
from ..data.dataset import Dataset
from ..kernels.layout import Array
from ..kernels.ops.hashing import HASH_RANGE, ROW_SAMPLE, count_draws, hash32
from ..learners.base import ClassLearner, FittedLearner, GradientLearner, Learner
from ..model.model import Model
from .loop import Booster, Round, TrainingContext
from .losses.regression import SquaredError

MAX_DRAWS = 12  # per row; the probability of more is below 1 / HASH_RANGE


class Bootstrap:
    """A Poisson bootstrap, in which each row's draw count is independent of the other rows.

    It uses the same hashes as the grower's row sampling. The rows drawn at least once are therefore
    exactly the grower's `subsample`, and only they count toward a leaf's size.
    """

    def __init__(self, mean_draws: float | None):
        """Set the expected number of draws per row. With None, every row is drawn exactly once."""
        tail_probabilities = (
            np.ones(1) if mean_draws is None else pdtrc(np.arange(MAX_DRAWS), mean_draws)
        )
        self._hash_thresholds = np.ceil(tail_probabilities * HASH_RANGE).astype(np.int64)
        self.subsample = float(self._hash_thresholds[0] / HASH_RANGE)

    def draw_sample(self, rows: Dataset, seed: int) -> tuple[Array, int]:
        """Return each row's draw count and the seed for the tree. An empty sample is redrawn."""
        backend = rows.backend
        thresholds = backend.asarray(self._hash_thresholds)
        draw_counts = backend.empty(len(rows), "float64")
        while True:
            arguments = (hash32(seed, ROW_SAMPLE), rows.device_ids, thresholds, draw_counts)
            backend.run(count_draws, len(rows), *arguments, cost=4)
            if rows.max(draw_counts):
                return draw_counts, seed
            seed = hash32(seed, ROW_SAMPLE + 1)


class Bagger(Booster):
    """The base class of boosters whose rounds fit independent bootstrap samples."""

    def __init__(
        self, context: TrainingContext, learner: Learner, model: Model, bootstrap: Bootstrap
    ):
        super().__init__(context, learner, model)
        self._bootstrap = bootstrap

    def _add_round(self, seed: int) -> Round:
        draw_counts, seed = self._bootstrap.draw_sample(self.rows, seed)
        fitted = self._fit_learner(self.rows.apply_weights(draw_counts), seed)
        self._update_scores(fitted, 1.0)
        return Round([fitted], 1.0, fitted.error)

    @abstractmethod
    def _fit_learner(self, weights: Array, seed: int) -> FittedLearner:
        """Fit one learner with these row weights."""

    def compute_row_weights(self, n_rounds: int) -> Array:
        return self.rows.apply_weights(self.rows.backend.asarray(np.ones(len(self.rows))))

    def predict_out_of_bag(self, model: Model, seed: int) -> tuple[Array, Array]:
        """Return the out-of-bag scores `[output, row]`, and each row's out-of-bag tree count."""
        backend, xp = self.rows.backend, self.rows.backend.xp
        add_rounds = model.ensemble.bind_add_rounds(backend, self.features)
        shape = (len(model.base), len(self.rows))
        totals, counts = backend.zeros(shape, "float64"), backend.zeros(shape[1], "float64")
        for round_index in range(model.n_rounds):
            is_out_of_bag = (
                self._bootstrap.draw_sample(self.rows, hash32(seed, round_index))[0] == 0
            )
            values = backend.zeros(shape, "float64")
            add_rounds(range(round_index, round_index + 1), values)
            totals += values * is_out_of_bag
            counts += is_out_of_bag
        return backend.asarray(model.base[:, None]) + totals / xp.maximum(counts, 1.0), counts


class ClassificationBagger(Bagger):
    """Bagging for classification. A leaf holds class frequencies; if binary, only the second's."""

    learner: ClassLearner

    def _fit_learner(self, weights: Array, seed: int) -> FittedLearner:
        fitted = self.learner.fit(weights, seed)
        fitted.values = np.ascontiguousarray(fitted.values[:, -len(self._model.base) :])
        return fitted

    def compute_loss(self, rows: Dataset, scores: Array) -> float:
        """Return half the Brier score."""
        xp, probabilities = rows.backend.xp, self._model.link.invert(rows.backend.xp, scores)
        labels = rows.backend.asarray(np.arange(probabilities.shape[1]))
        residuals = probabilities - xp.astype(labels == rows.targets.T, xp.float64)
        return rows.mean(xp.sum(residuals * residuals, axis=1)) / 2


def compute_weighted_derivatives(
    xp: Namespace, target: Array, weight: Array, base: float
) -> tuple[Array, Array]:
    """Return derivatives whose Newton step from `base` reaches the weighted mean."""
    return weight * (base - target), weight


class RegressionBagger(Bagger):
    """Bagging for regression. A leaf holds its sample's target means, minus the base scores."""

    learner: GradientLearner

    def _fit_learner(self, weights: Array, seed: int) -> FittedLearner:
        backend, targets = self.rows.backend, self.rows.targets
        gradients, hessians = (backend.empty(targets.shape, "float32") for _ in range(2))
        baselines = self._model.base + self._model.link.get_shift(len(self._model.base))
        for output, base in enumerate(baselines.tolist()):
            buffers = gradients[output, ...], hessians[output, ...]
            backend.map_rows(
                compute_weighted_derivatives, buffers, targets[output, ...], weights, base
            )
        return self.learner.fit(gradients, hessians, 0, seed)

    def compute_loss(self, rows: Dataset, scores: Array) -> float:
        return SquaredError().compute_mean(
            rows, scores + self._model.link.get_shift(scores.shape[0])
        )
