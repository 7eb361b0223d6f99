"""Reads selected columns of a polars LazyFrame or an Arrow dataset in batches of rows."""

import copy
import re
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import narwhals.stable.v2 as nw

BATCH_ELEMENTS = 2**22  # the approximate rows x columns of one batch


class Scan(ABC):
    """A source of row batches, all of which are narwhals data frames.

    `name` is the argument's name, for error messages. `error_type` is the base class of the
    library's exceptions.
    """

    def __init__(self, source: Any, name: str, error_type: type[Exception]):
        self._source, self.name, self._error_types = source, name, (OSError, error_type)
        self._dropped_columns: list[str] = []

    def get_empty_frame(self) -> Any:
        """Return a frame with all the columns, and no rows."""
        empty_frame = self._read_empty_frame()
        return empty_frame.drop(self._dropped_columns) if self._dropped_columns else empty_frame

    def drop(self, names: list[str]) -> Self:
        """Return a copy of this scan without the columns `names`."""
        scan = copy.copy(self)
        scan._dropped_columns = [*self._dropped_columns, *names]
        return scan

    @abstractmethod
    def _read_empty_frame(self) -> Any:
        """Return a frame with all columns of the source, including dropped ones, and no rows."""

    @abstractmethod
    def count_rows(self) -> int:
        """Return the number of rows in the source."""

    @abstractmethod
    def read_batches(self, names: list[str]) -> Iterator[Any]:
        """Yield consecutive batches of rows of the columns `names`."""

    @abstractmethod
    def _list_files(self) -> list[str]:
        """Return the paths of the source's files, as far as they are known."""

    @abstractmethod
    def _open_file(self, path: str) -> tuple[list[str], Iterable[Any]]:
        """Return the column names of the file at `path`, and a lazy iterable of its batches."""

    def collect(self, names: list[str] | None = None) -> Any:
        """Load the columns `names` (by default all) into one frame."""
        names = names or self.get_empty_frame().columns
        return nw.concat(list(self.read_batches(names)) or [self.get_empty_frame().select(names)])

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Re-raise a read error as a `ValueError` that names the invalid file, if one is found.

        Neither polars nor Arrow always names it.
        """
        try:
            yield
        except self._error_types as error:
            file_error = self._find_file_error(read_data=False)
            file_error = file_error or self._find_file_error(read_data=True)
            raise ValueError(f"Cannot read {self.name}: {file_error or error}") from error

    def _find_file_error(self, read_data: bool) -> str | None:
        """Describe the first file that is unreadable or whose columns differ; else return None.

        Only the schemas are read, unless `read_data` is set.
        """
        first_file = None
        for path in self._list_files():
            try:
                names, batches = self._open_file(path)
                deque(batches if read_data else (), maxlen=0)
            except self._error_types as error:
                return f"the file {path!r} is unreadable. {error}"
            first_file = first_file or (path, set(names))
            if differing_names := sorted(first_file[1].symmetric_difference(names)):
                return (
                    f"the file {path!r} differs from {first_file[0]!r} in the columns "
                    f"{differing_names[:10]}."
                )
        return None


def open_scan(data: Any, name: str) -> Scan | None:
    """Return a `Scan` if `data` is one, a polars LazyFrame or an Arrow dataset; else None."""
    if isinstance(data, Scan):
        return data
    if nw.dependencies.is_polars_lazyframe(data):
        return _PolarsScan(data, name)
    if isinstance(data, getattr(sys.modules.get("pyarrow.dataset"), "Dataset", ())):
        return _ArrowScan(data, name)
    return None


def _compute_batch_size(names: list[str]) -> int:
    return max(BATCH_ELEMENTS // max(len(names), 8), 1)


class _PolarsScan(Scan):
    """A scan of a polars LazyFrame."""

    def __init__(self, source: Any, name: str):
        import polars

        super().__init__(source, name, polars.exceptions.PolarsError)
        self._polars = polars

    def _read_empty_frame(self) -> Any:
        with self._translate_errors():
            schema = self._source.collect_schema()
        if patterns := [name for name in schema if re.fullmatch(r"\*|\^.*\$", name)]:
            raise ValueError(
                f"{self.name} has a column named {patterns[0]!r}, which polars reads as a wildcard "
                "or a regular expression. Rename it."
            )
        return nw.from_native(schema.to_frame())

    def count_rows(self) -> int:
        with self._translate_errors():
            return int(self._source.select(self._polars.len()).collect(engine="streaming").item())

    def read_batches(self, names: list[str]) -> Iterator[Any]:
        with self._translate_errors():
            batch_size = _compute_batch_size(names)
            batches = self._source.select(names).collect_batches(chunk_size=batch_size)
            yield from map(nw.from_native, batches)

    def _list_files(self) -> list[str]:
        """Return the files with the same directory and suffix as the query's first file.

        The query plan shows only that file.
        """
        try:
            match = re.search(r"Parquet SCAN \[(.+?)[],]", self._source.explain())
        except self._error_types:
            return []
        first_path = Path(match[1]) if match else None
        return (
            sorted(map(str, first_path.parent.glob(f"*{first_path.suffix}"))) if first_path else []
        )

    def _open_file(self, path: str) -> tuple[list[str], Iterable[Any]]:
        frame = self._polars.scan_parquet(path)
        return frame.collect_schema().names(), frame.collect_batches(lazy=True)


class _ArrowScan(Scan):
    """A scan of an Arrow dataset."""

    def __init__(self, source: Any, name: str):
        import pyarrow

        super().__init__(source, name, pyarrow.ArrowException)
        self._arrow = pyarrow

    def _read_empty_frame(self) -> Any:
        return nw.from_native(self._source.schema.empty_table())

    def count_rows(self) -> int:
        # Arrow would silently fill an absent column with nulls, and ignore an additional one.
        if file_error := self._find_file_error(read_data=False):
            raise ValueError(f"Cannot read {self.name}: {file_error}")
        with self._translate_errors():
            return int(self._source.count_rows())

    def read_batches(self, names: list[str]) -> Iterator[Any]:
        # Arrow's threads read far ahead of a slow consumer, and its pool retains freed memory.
        options = {"use_threads": False, "batch_readahead": 0, "fragment_readahead": 0}
        batch_size = _compute_batch_size(names)
        with self._translate_errors():
            for batch in self._source.to_batches(columns=names, batch_size=batch_size, **options):
                yield nw.from_native(self._arrow.table(batch))
        self._arrow.default_memory_pool().release_unused()

    def _list_files(self) -> list[str]:
        return getattr(self._source, "files", [])

    def _open_file(self, path: str) -> tuple[list[str], Iterable[Any]]:
        fragment = self._source.format.make_fragment(path, self._source.filesystem)
        # The outer loop defers the call to `to_batches` until the first batch is requested.
        batches = (batch for _ in range(1) for batch in fragment.to_batches())
        return fragment.physical_schema.names, batches
