"""The columns that a model expects, and the validation of another table against them."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...kernels.layout import Array
from .categories import (
    MAX_EXACT_INTEGER,
    MAX_LOW_CARDINALITY,
    find_rounded_id,
    is_numeric_category,
    make_numeric_key,
    map_numeric_keys_to_codes,
)
from .columns import Column, ColumnType
from .table import Table
from .text_dates import ISO_DATE_PATTERN, DateFormat
from .text_formats import TextFormat
from .text_numbers import NumberFormat
from .time_zones import (
    NAIVE,
    TimeZone,
    WallClock,
    accepts_offset,
    describe_zone_policy,
    make_fixed_zone,
)
from .vocabulary import Vocabulary

MISSING_CATEGORY = 0  # the code of a missing or unknown category; known codes start at 1
# The version of the parsing rules. In revision 1, 4 and "4" are distinct categories, and dates have
# no calendar features. In revisions 1 and 2, every date is read in UTC.
REVISION = 3
MAX_LISTED_COLUMNS = 20


@dataclass(frozen=True)
class Schema:
    """The name, type and encoding of each training column. Dicts are keyed by column index.

    The order of the fields is fixed, because callers pass them positionally.
    """

    n_columns: int
    names: list[str | int] | None
    column_types: dict[int, ColumnType]  # of the non-numeric columns only
    categories: dict[int, list[Any]]  # of the categorical columns, in code order
    offset_column: int | None = None  # added to the scores, and not used as a feature
    text_formats: dict[int, TextFormat] = field(default_factory=dict)  # of columns parsed from text
    ordered: frozenset[int] = frozenset()  # the ordinal categorical columns
    monotone: frozenset[int] = frozenset()  # constrained columns, each encoded as one feature
    revision: int = 1  # the `REVISION` at training time, which a model always keeps
    vocabularies: dict[int, Vocabulary] = field(default_factory=dict)  # of the free-text columns
    zones: dict[int, TimeZone | WallClock] = field(default_factory=dict)  # of timezone-aware dates

    def with_offset(self, column: Any) -> Self:
        """Return a copy whose offset column is `column`: a name, an index or None."""
        index = None if column is None else self.resolve_column(column, "offset_column")
        if index in self.column_types:
            raise ValueError(
                f"offset_column {column!r} must hold numbers, not {self.column_types[index]}."
            )
        return replace(self, offset_column=index)

    def select_column(self, index: int) -> "Schema":
        """Return a one-column schema that reads the column `index`."""

        def select_entry(by_column: dict[int, Any]) -> dict[int, Any]:
            return {0: by_column[index]} if index in by_column else {}

        schema = Schema(
            1,
            [self.get_column_name(index)],
            select_entry(self.column_types),
            select_entry(self.categories),
        )
        return replace(
            schema,
            text_formats=select_entry(self.text_formats),
            zones=select_entry(self.zones),
            revision=self.revision,
        )

    @cached_property
    def high_cardinality_columns(self) -> list[int]:
        """The columns with too many categories for a subset split, except the monotone ones."""
        indices = [
            index
            for index, categories in self.categories.items()
            if len(categories) > MAX_LOW_CARDINALITY
        ]
        return [index for index in indices if index not in self.monotone]

    @property
    def date_columns(self) -> list[int]:
        return [
            index
            for index, column_type in self.column_types.items()
            if column_type is ColumnType.DATE
        ]

    @property
    def calendar_columns(self) -> list[int]:
        """The date columns that may have calendar features."""
        unconstrained = [index for index in self.date_columns if index not in self.monotone]
        return unconstrained if self.revision > 1 else []

    @cached_property
    def converted_columns(self) -> list[int]:
        """The non-categorical columns that need conversion: text formats, dates and the offset."""
        offset = [] if self.offset_column is None else [self.offset_column]
        return sorted({*self.text_formats, *self.date_columns, *offset})  # dates may come as text

    def get_text_format(self, index: int) -> TextFormat | None:
        """Return the format that parses the column `index` if it is passed as text, or None."""
        is_date = self.column_types.get(index) is ColumnType.DATE
        return self.text_formats.get(index, DateFormat(ISO_DATE_PATTERN) if is_date else None)

    def read_numbers(self, table: Table, positions: Array | None, index: int) -> Array:
        """Return a non-categorical column as floats. `positions` comes from `match_columns`."""
        position = index if positions is None else int(positions[index])
        values = table.read_numbers(position, self.get_text_format(index))
        if isinstance(self.zones.get(index), WallClock):
            offsets = table.get_column(position).get_utc_offsets()
            return values if offsets is None else values + np.where(offsets == NAIVE, 0, offsets)
        return values

    @property
    def checks_time_zones(self) -> bool:
        """Whether dates are validated against the time zones seen in training."""
        return self.revision > 2

    def localize(self, index: int, timestamps: Any) -> Any:
        """Convert one timestamp or an array from `read_numbers` to the column's local time."""
        zone = self.zones.get(index)
        return zone.localize(timestamps) if isinstance(zone, TimeZone) else timestamps

    def get_column_name(self, index: int) -> str:
        """Return the name of a column, or `x0`, `x1`... if the columns have no names."""
        return f"x{index}" if self.names is None else str(self.names[index])

    def resolve_column(self, column: Any, parameter: str) -> int:
        """Return the index of `column`, a name or an index. An error names `parameter`."""
        if isinstance(column, str) and self.names is not None and column in self._indices_by_name:
            return self._indices_by_name[column]
        if isinstance(column, int | np.integer) and 0 <= column < self.n_columns:
            return int(column)
        raise ValueError(f"{parameter} refers to {column!r}, which is not a column of X.")

    def resolve_columns(self, columns: Any, parameter: str) -> set[int]:
        """Return the indices of `columns` (names, indices or a mask); empty for None or a str."""
        columns = [] if columns is None or isinstance(columns, str) else list(columns)
        if columns and all(isinstance(column, bool | np.bool_) for column in columns):
            if len(columns) != self.n_columns:
                raise ValueError(
                    f"{parameter} is a mask of {len(columns)} columns, but X has {self.n_columns}."
                )
            return set(np.flatnonzero(columns).tolist())
        return {self.resolve_column(column, parameter) for column in columns}

    def match_columns(self, table: Table, argument: str, owner: str) -> Array | None:
        """Validate the column types of `table`, and return the result of `locate_columns`.

        An error message calls the table `argument` and the estimator `owner`.
        """
        positions = self.locate_columns(table, argument, owner)
        messages = []
        for index in self.column_types if table.is_all_numeric else range(self.n_columns):
            position = index if positions is None else int(positions[index])
            if mismatch := self.find_mismatch(index, table, position):
                messages.append(
                    f"Column {self.get_column_name(index)!r} held {self.describe_column(index)} "
                    f"in training, but holds {mismatch} in {argument}. "
                    "Use the same type and format as in fit."
                )
        if messages:
            raise ValueError(join_error_messages(messages))
        return positions

    def locate_columns(
        self, table: Table, argument: str = "X", owner: str = "the model"
    ) -> Array | None:
        """Return the index in `table` of each column, or None if they are matched by position."""
        if self.names is None and not table.has_column_order:
            raise ValueError(
                f"{argument} has dicts, which are matched by key, but {owner} was fitted without "
                "column names. Fit on a frame, or pass each row as a list."
            )
        if self.names is None or table.names is None:
            if table.n_columns != self.n_columns:
                raise ValueError(
                    f"{argument} has {table.n_columns} features, but {owner} is expecting "
                    f"{self.n_columns} features as input."
                )
            return None
        positions = {normalize_name(name): position for position, name in enumerate(table.names)}
        if missing_names := [name for name in self.names if name not in positions]:
            raise ValueError(
                f"{argument} lacks columns that were present in fit: {missing_names[:10]}."
            )
        return np.array([positions[name] for name in self.names])

    def describe_column(self, index: int) -> str:
        """Describe the type, format and time zone of a training column, for an error message."""
        description = str(
            self.text_formats.get(index) or self.column_types.get(index, ColumnType.NUMBER)
        )
        if index in self.zones:
            return f"{description} {describe_zone_policy(self.zones[index])}"
        return description

    def find_mismatch(self, index: int, table: Table, position: int) -> str | None:
        """Describe the column at `position` if it cannot be read as column `index`, else None."""
        column = table.get_column(position)
        expected_type = self.column_types.get(index, ColumnType.NUMBER)
        if expected_type is ColumnType.CATEGORY:
            categories = column.factorize().categories
            if index in self._exact_id_columns and (rounded_id := find_rounded_id(categories)):
                return f"ids that were rounded to floats, such as {rounded_id!r},"
            is_binned = position in table.edges
            is_compatible = not is_binned and self.accepts_categories(index, categories)
        elif column.column_type is ColumnType.CATEGORY and (
            text_format := self.get_text_format(index)
        ):
            if (invalid_value := table.find_parse_failure(position, text_format)) is not None:
                return repr(invalid_value)
            return self._find_zone_mismatch(index, table, position)
        elif column.column_type is ColumnType.CATEGORY and expected_type is ColumnType.NUMBER:
            counts = column.factorize().count_categories()
            is_compatible = not any(isinstance(value, str) for value in counts)
        elif column.column_type is expected_type:
            return self._find_zone_mismatch(index, table, position)
        else:
            is_compatible = False
        if is_compatible or column.is_empty():
            return None
        return f"{column.column_type} such as {_get_example_value(column)!r}"

    def _find_zone_mismatch(self, index: int, table: Table, position: int) -> str | None:
        """Describe the dates at `position` if their local time is ambiguous for column `index`."""
        if not (self.checks_time_zones and self.column_types.get(index) is ColumnType.DATE):
            return None
        column, zone_policy = table.get_column(position), self.zones.get(index)
        suffix = " (where fit had no time zone)" * (zone_policy is None)
        if (zone := column.get_time_zone()) is not None:
            is_ambiguous = zone_policy is None or (
                isinstance(zone_policy, WallClock) and zone.is_utc
            )
            return f"dates {describe_zone_policy(zone)}{suffix}" if is_ambiguous else None
        if accepts_offset(zone_policy, NAIVE) and column.parse_utc_offsets() is None:
            return None
        for offset in table.find_utc_offsets(position, self.get_text_format(index)):
            if not accepts_offset(zone_policy, offset):
                actual_zone = None if offset == NAIVE else make_fixed_zone(offset)
                return f"dates {describe_zone_policy(actual_zone)}{suffix}"
        return None

    @cached_property
    def _exact_id_columns(self) -> set[int]:
        """The columns with an integer category that float64 cannot represent exactly."""
        return {
            index
            for index, known_categories in self.categories.items()
            if not (known_categories and isinstance(known_categories[0], str))
            and any(
                type(category) is int
                and abs(category) > MAX_EXACT_INTEGER
                and float(category) != category
                for category in known_categories
            )
        }

    def accepts_categories(self, index: int, actual_categories: list[Any]) -> bool:
        """Return whether the types of `actual_categories` are compatible with the column `index`.

        Numbers cannot replace non-numeric text: they may be the codes of a frame's categorical.
        """
        known_categories = self.categories[index]
        known_is_text = {
            isinstance(category, str) for category in known_categories[:1] + known_categories[-1:]
        }
        if not known_categories or any(
            isinstance(value, str) in known_is_text
            for value in actual_categories
            if value is not None
        ):
            return True
        return self.revision > 1 and any(map(is_numeric_category, known_categories))

    def encode_categories(self, index: int, categories: list[Any]) -> Array:
        """Return the category code of each of `categories`, followed by `MISSING_CATEGORY`."""
        known_categories, get_code = self.categories[index], self.codes_by_category[index].get
        code_iterator = map(get_code, categories, itertools.repeat(MISSING_CATEGORY))
        codes = np.append(
            np.fromiter(code_iterator, np.int32, len(categories)), np.int32(MISSING_CATEGORY)
        )
        unknown_positions = (codes[:-1] == MISSING_CATEGORY).nonzero()[0].tolist()
        if (
            self.revision > 2
            and len({*map(type, categories), *map(type, known_categories[:1])}) == 1
        ):
            return codes  # all values have one type, so none has an equivalent in another
        for position in unknown_positions:
            codes[position] = self.find_equivalent_code(index, categories[position])
        return codes

    def find_equivalent_code(self, index: int, category: Any) -> int:
        """Return the code of the known category that equals `category` in another type.

        For example, 4 matches "4". Return `MISSING_CATEGORY` if there is none.
        """
        known_categories = self.categories[index]
        is_large = type(category) is int and abs(category) > MAX_EXACT_INTEGER
        if is_large and self.revision < 3 and index not in self._exact_id_columns:
            # These revisions rounded the ids of a training column that had missing values.
            return self.codes_by_category[index].get(float(category), MISSING_CATEGORY)
        if self.revision == 1 or not known_categories or category is None:
            return MISSING_CATEGORY
        if isinstance(category, str) == isinstance(known_categories[0], str):
            return MISSING_CATEGORY
        return self._codes_by_numeric_key[index].get(make_numeric_key(category), MISSING_CATEGORY)

    @cached_property
    def _codes_by_numeric_key(self) -> dict[int, dict[str, int]]:
        return {
            index: map_numeric_keys_to_codes(categories)
            for index, categories in self.categories.items()
        }

    @cached_property
    def _indices_by_name(self) -> dict[Any, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    @cached_property
    def codes_by_category(self) -> dict[int, dict[Any, int]]:
        """The code of each known category, by column."""
        return {
            index: dict(zip(categories, itertools.count(1)))
            for index, categories in self.categories.items()
        }


def join_error_messages(messages: list[str]) -> str:
    """Combine the error messages of several columns into one."""
    if len(messages) == 1:
        return messages[0]
    lines = [f"- {message}" for message in messages[:MAX_LISTED_COLUMNS]]
    return "\n".join([f"{len(messages)} columns cannot be read:", *lines])


def normalize_name(name: Any) -> str | int:
    """Convert a column name to a built-in `int` or `str`."""
    return int(name) if isinstance(name, int | np.integer) else str(name)


def _get_example_value(column: Column) -> Any:
    """Return a value of `column` for an error message, preferring one that is not a number."""
    categories = list(column.factorize().count_categories())
    values = NumberFormat(".", "").parse_categories(categories).values[:-1]
    return categories[int(np.argmax(np.isnan(values)))]
