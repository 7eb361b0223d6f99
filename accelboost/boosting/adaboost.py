"""AdaBoost for classification: discrete (SAMME), real and gentle.

All three fit a learner to reweighted labels, and differ only in how they convert its class
probabilities to scores. Scores are log-odds. A row's margin is the score of its true class after
the class scores are centered.
"""

import warnings

from ..backends.base import Namespace
from ..data.dataset import Dataset
from ..kernels.layout import Array
from ..kernels.ops.margins import add_margins
from ..learners.base import ClassLearner
from ..model.model import Model
from .loop import Round, TrainingContext
from .losses.classification import compute_true_class_scores
from .metrics import compute_error_rate
from .reweighting import ReweightingBooster

CHANCE_TOLERANCE = 1e-9


def compute_exponential_loss(xp: Namespace, margin: Array) -> Array:
    return xp.exp(xp.minimum(-margin, 600.0))


class AdaBooster(ReweightingBooster):
    """The booster for `algorithm` "samme", "real" or "gentle"."""

    learner: ClassLearner

    def __init__(
        self, context: TrainingContext, learner: ClassLearner, model: Model, algorithm: str
    ):
        super().__init__(context, learner, model)
        self._algorithm = algorithm
        self._initialize_margins()
        self._margin_shift: Array = None  # set once a round has updated the margins
        self.is_finished = algorithm == "samme" and self._has_perfect_fit(model)

    def _has_perfect_fit(self, model: Model) -> bool:
        """Return whether `model` ends with a perfect learner and classifies every row correctly."""
        if not model.n_rounds or model.errors[-1] not in (0, 1):
            return False
        scores = model.compute_scores(self.rows.backend, self.features, None)
        return compute_error_rate(model.link, self.rows, scores) == 0

    def _add_round(self, seed: int) -> Round | None:
        fitted = self.learner.fit(self._update_weights(self._margins, self._margin_shift), seed)
        leaves = self.learner.find_leaves()  # on a GPU, overlaps with the host code below
        n_classes, error = fitted.values.shape[1], fitted.error
        is_discrete = self._algorithm == "samme"
        edge = 1 - 1 / n_classes - error  # the accuracy above chance
        if abs(edge) <= CHANCE_TOLERANCE or (edge < 0 and n_classes > 2 and is_discrete):
            if self._total_vote == 0:
                warnings.warn(
                    "The first learner does no better than chance, so the model is constant.",
                    stacklevel=2,
                )
            return None

        vote = self._compute_vote(error, n_classes - 1) if is_discrete else self.learning_rate
        self._total_vote += abs(vote)
        fitted.transform("vote", self._algorithm, vote)
        self._update_scores(fitted, vote)
        self._add_margins(leaves, fitted.values)
        return Round([fitted], vote, error)

    def _add_margins(self, leaves: Array, values: Array) -> None:
        """Add `values[leaf, output]` to the margins, and update the margin shift."""
        backend, labels = self.rows.backend, self.rows.targets[0, ...]
        class_values = backend.asarray(values * [-0.5, 0.5] if values.shape[1] == 1 else values)
        self._margin_shift = self._run_shift_kernel(
            add_margins, leaves, labels, class_values, self._margins
        )

    def _compute_margins(self, model: Model) -> Array:
        return compute_true_class_scores(
            self.rows, model.compute_scores(self.rows.backend, self.features, None)
        )

    def compute_loss(self, rows: Dataset, scores: Array) -> float:
        return rows.mean(
            rows.backend.compute_rows(
                compute_exponential_loss, compute_true_class_scores(rows, scores)
            )
        )
