"""An estimator's pickled state: a versioned model file, plus the objects that it cannot store.

The state refers only to this package's public classes, so moving a module cannot break it.
"""

from dataclasses import replace
from typing import Any

from ..kernels.layout import Array
from ..learners.external import ExternalEnsemble, Member
from ..model.forest import Forest
from ..model.result import FitResult, OutOfBag
from .container import Contents, pack, unpack
from .old_pickles import migrate_state
from .parameters import NotSaved
from .result import read_result, write_result


def write_state(
    attributes: dict[str, Any], result: FitResult | None, include_row_results: bool
) -> dict[str, Any]:
    """Return the state to pickle.

    AdaBoost's row weights and out-of-bag predictions are omitted unless `include_row_results`.
    """
    if result is not None and not include_row_results:
        out_of_bag = result.out_of_bag and OutOfBag(result.out_of_bag.score)
        result = replace(result, row_weights=None, out_of_bag=out_of_bag)
    not_saved = {
        key: value.name for key, value in attributes.items() if isinstance(value, NotSaved)
    }
    saved = {key: value for key, value in attributes.items() if key not in not_saved}
    fit = None if result is None else _write_fit(result)
    return {"attributes": saved, "not saved": not_saved, "fit": fit}


def read_state(state: dict[str, Any]) -> tuple[dict[str, Any], FitResult | None]:
    """Return the attributes and the fit result in a pickled state, migrating a legacy one."""
    if "not saved" not in state:
        return migrate_state(state)
    not_saved = {key: NotSaved(name) for key, name in state["not saved"].items()}
    return state["attributes"] | not_saved, state["fit"] and _read_fit(state["fit"])


def _write_fit(result: FitResult) -> dict[str, Any]:
    """Serialize `result`. Labels and external learners, of any class, stay outside the file."""
    model, arrays = result.model, dict[str, Array]()
    fit: dict[str, Any] = {"classes": model.classes, "row weights": result.row_weights}
    if result.out_of_bag:
        fit["out of bag"] = tuple(result.out_of_bag)
    if isinstance(model.ensemble, ExternalEnsemble):
        rounds = [[tuple(member) for member in members] for members in model.ensemble.rounds]
        fit["learners"] = rounds, model.votes, model.errors
        model = replace(model.truncate(0), ensemble=Forest.empty())
    header = write_result(replace(result, model=replace(model, classes=None)), arrays)
    return fit | {"file": pack(Contents(header, arrays))}


def _read_fit(fit: dict[str, Any]) -> FitResult:
    """Rebuild the fit result that `_write_fit` serialized."""
    result = read_result(unpack(fit["file"]))
    model = replace(result.model, classes=fit["classes"])
    if "out of bag" in fit:
        result = replace(result, out_of_bag=OutOfBag(*fit["out of bag"]))
    if "learners" in fit:
        rounds, votes, errors = fit["learners"]
        ensemble = ExternalEnsemble([[Member(*fields) for fields in members] for members in rounds])
        model = replace(model, ensemble=ensemble, votes=votes, errors=errors)
    return replace(result, model=model, row_weights=fit["row weights"])
