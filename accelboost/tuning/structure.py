"""Selects a model's linear base and its date features, by trials.

On later rows these matter far more than the size of the trees, so they are chosen first.
"""

from typing import cast

from ..data.dependence import DependenceInfo
from ..data.dependence.time_column import Timeline
from ..features.calendar.components import CalendarComponent
from ..features.encoding import Encoding
from ..model.result import Settings
from ..training.config import GradientConfig
from .curves import TIE_TOLERANCE, is_improvement
from .defaults import Problem
from .request import Request
from .trials import Trials

MAX_LINEAR_SPLITS = 3
CHANCE_ROWS = 10  # over the number of rows: the gain that a small table can show by chance
HALF_LIFE, SHORT_HALF_LIFE, WIDE_LEVEL_WINDOW = 0.1, 0.03, 0.15
# A few windows of time are noisy evidence, so a change that is usually harmful must gain more.
TOLERANCE, STRICT_TOLERANCE = 0.01, 0.03
# In full, a poor linear model leaves errors that trees cannot undo, so a step up must gain much.
SHRINKAGES, LARGE_GAIN = (0.35, 0.65, True), 0.1
# Each of these nearly identifies a date, unless the rows span several of its cycles.
CALENDAR_SUBSETS = (
    {CalendarComponent.DAY_OF_MONTH, CalendarComponent.DAY_OF_YEAR},
    {CalendarComponent.MONTH, CalendarComponent.DAY_OF_YEAR},
)


def select_time_structure(
    trials: Trials,
    dependence: DependenceInfo,
    request: Request,
    config: GradientConfig,
    problem: Problem,
) -> GradientConfig:
    """Return `config` with the date features and, given a time column, the linear base."""
    search, has_dates = _Search(trials, request, config), bool(dependence.schema.calendar_columns)
    if has_dates:
        search.limit_calendar_features(trials.fit_encoding(config.update(linear_base=False)))
    if dependence.timeline and (config.linear_base or problem.allows_linear_base):
        search.select_linear_base(dependence.timeline)
    if has_dates:
        search.select_date_features()
    return search.config


class _Search:
    """A greedy search, in which `config` is the best configuration so far."""

    def __init__(self, trials: Trials, request: Request, config: GradientConfig):
        self._trials, self._request, self.config = trials, request, config

    def select_linear_base(self, timeline: Timeline) -> None:
        """Start from one slope for all times and series, and try the alternatives."""
        self.config = self.config.update(**self._request.select_auto({"linear_base": True}))
        self._try_changes({"half_life": HALF_LIFE})
        if timeline.series.columns:
            self._try_changes({"trend": "series", "half_life": HALF_LIFE})
        if self.config.half_life == HALF_LIFE:
            self._try_changes({"half_life": SHORT_HALF_LIFE})
        self._try_changes({"trend": "none"})
        if timeline.series.is_panel:
            self._try_changes({"linear_base": SHRINKAGES[1]}, TOLERANCE)
        else:  # so the full model must be much better, as without a time column
            self._try_changes({"linear_base": SHRINKAGES[0]}, -LARGE_GAIN)
        self._try_changes({"linear_base": False}, STRICT_TOLERANCE)

    def limit_calendar_features(self, encoding: Encoding) -> None:
        """Keep only the components of a trial's `encoding`, since no others can be validated."""
        available = {transform.component for transform in encoding.transforms.values()}
        covered = {"calendar_features": [x.value for x in CalendarComponent if x in available]}
        self.config = self.config.update(**self._request.select_auto(covered))

    def select_date_features(self) -> None:
        """Try fewer calendar features, and a wider level window."""
        if self._request.is_auto("calendar_features"):
            components = cast(list[str], self.config.calendar_features)
            for subset in CALENDAR_SUBSETS:
                kept = [component for component in components if component not in subset]
                if kept != components:
                    self._try_changes({"calendar_features": kept}, TOLERANCE)
        self._try_changes({"level_window": WIDE_LEVEL_WINDOW}, TOLERANCE)

    def _try_changes(self, changes: Settings, tolerance: float = TIE_TOLERANCE) -> None:
        """Apply those of `changes` that are automatic, if that lowers the loss."""
        candidate = self.config.update(**self._request.select_auto(changes))
        trial, best = map(self._trials.run_short, (candidate, self.config))
        if trial.losses.min() != best.losses.min() and is_improvement(trial, best, tolerance):
            self.config = candidate


def select_linear_shrinkage(trials: Trials, config: GradientConfig) -> float:
    """Return the `linear_base` of rows that have no time column."""
    n_splits = min(trials.run(config).n_splits, MAX_LINEAR_SPLITS)
    best = trials.run(config, n_splits)
    selected: float = False
    chance_gain = CHANCE_ROWS / trials.sample.n_total
    for shrinkage in SHRINKAGES:
        trial = trials.run(config.update(linear_base=shrinkage), n_splits)
        if not is_improvement(trial, best, max(LARGE_GAIN, chance_gain)):
            return selected or (
                is_improvement(trial, best, max(TOLERANCE, chance_gain)) and shrinkage
            )
        best, selected = trial, shrinkage
    return selected
