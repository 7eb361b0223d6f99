"""Reports the progress of a fit to the user, through the progress bar and callbacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

type Callbacks = Sequence[Callable[[Any], bool | None]]
type UpdateProgressBar = Callable[[dict[str, float]], None]


class Reporter:
    """Reports progress in the current process. Dask workers use a subclass that forwards it."""

    @contextmanager
    def open_progress_bar(
        self, label: str | None, initial: int, total: int
    ) -> Iterator[UpdateProgressBar]:
        """Yield a function that advances the bar by one round and displays that round's scores.

        The bar runs from `initial` to `total` rounds. If `label` is None, nothing is displayed.
        """
        if label is None:
            yield lambda scores: None
            return
        with tqdm(desc=label, initial=initial, total=total, unit="round") as bar:

            def update_bar(scores: dict[str, float]) -> None:
                postfix = {name: f"{score:.5g}" for name, score in scores.items()}
                bar.set_postfix(postfix, refresh=False)
                bar.update()

            yield update_bar

    def run_callbacks(self, callbacks: Callbacks, progress: Any) -> bool:
        """Call every callback, and return whether any of them requests that the fit stop."""
        stop_requests = [callback(progress) for callback in callbacks]
        return any(stop_requests)


LOCAL_REPORTER = Reporter()
