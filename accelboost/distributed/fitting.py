"""The client side of a distributed fit."""

import uuid
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from distributed import Client, get_client, get_worker, worker_client

from ..backends.communicator import ROOT_RANK
from ..data.fit_data import FitData
from ..model.result import FitResult
from ..tuning.tuner import Tuner
from .client_callbacks import ClientCallbacks
from .connections import WorkerGroup, register_handler
from .placement import Placement
from .supervisor import Supervisor
from .worker import has_progress_reporting, train_shard


def train_on_cluster(
    tuner: Tuner[Any, Any], data: FitData, validation: FitData | None
) -> FitResult:
    """Run `tuner.fit` on the workers that hold the rows, and re-emit their warnings once."""
    tuner.trainer.check_distributable()
    with _get_active_client() as client:
        placements = [
            Placement(client, subset) for subset in (data, validation) if subset is not None
        ]
        addresses = sorted(
            {address for placement in placements for address in placement.row_ranges}
        )
        client.run(register_handler, workers=addresses)
        group, worker_tuner = WorkerGroup(uuid.uuid4().hex, addresses), _strip_callbacks(tuner)
        with Supervisor(client, group) as supervisor:
            tasks = []
            for rank, address in enumerate(addresses):
                shards = [placement.make_shard(address) for placement in placements]
                tasks.append(
                    supervisor.submit(rank, train_shard, worker_tuner, group, rank, *shards)
                )
            if has_progress_reporting(tuner):
                ClientCallbacks(supervisor, tuner.trainer.callbacks).handle_messages()
            outputs = [supervisor.wait_for_result(task) for task in tasks]
    for message, category in dict.fromkeys(
        warning for output in outputs for warning in output.warnings
    ):
        warnings.warn(message, category, stacklevel=4)
    result: FitResult = outputs[ROOT_RANK].result
    return result


def _get_active_client() -> AbstractContextManager[Client]:
    """Return a context manager for the synchronous client that the fit will use."""
    with suppress(ValueError):
        get_worker()
        return worker_client()  # secedes, because the fit may need this task's thread
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask collection, but no Dask client is active. Start one with "
            "distributed.Client(), or call compute() on the data first."
        ) from None
    if client.asynchronous:
        raise ValueError("fit needs a Dask client with asynchronous=False.")
    return nullcontext(client)


def _strip_callbacks(tuner: Tuner[Any, Any]) -> Tuner[Any, Any]:
    """Replace the callbacks with a placeholder that tells workers whether there are any.

    Callbacks run on the client, so they need not be picklable.
    """
    return tuner.update_trainer(callbacks=[bool] if tuner.trainer.callbacks else [])
