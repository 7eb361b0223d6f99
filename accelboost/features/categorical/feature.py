"""A feature that has one value for each category of a column, or of a pair of columns.

A column of few categories is split into subsets. One of many categories gets target statistics, and
subsets too if its categories change the effect of other columns. Ordered categories are split
by rank.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ...data.tables.schema import Schema
from ...file_fields import get_array, get_choice, get_field, require
from ...kernels.layout import MAX_CATEGORY_BINS, Array, HostArray
from ..operations import PAIR_BASE, Operations, Value, find_keys
from ..overrides import Override
from ..transform import FeatureTransform, FitContext, FittedFeature, Record, Tabulation
from .groupings import compute_statistics, list_subsets
from .target_statistics import EncodingType

MAX_DIFFERENCE = 0.5  # between two estimates of a statistic, over its sum of squares


@dataclass(frozen=True)
class CategoricalFeature(FeatureTransform):
    """An ordinal, count or target encoding."""

    section = "lookups"
    inputs: tuple[int, ...]  # one column or two
    role: EncodingType
    values: HostArray  # float32[code]
    pairs: HostArray | None = None  # the ascending keys of the pairs, whose codes start at 1

    @property
    def columns(self) -> tuple[int, ...]:
        return self.inputs

    @property
    def _is_statistic(self) -> bool:
        return self.role in (EncodingType.MEAN, EncodingType.COUNT)

    def get_name(self, schema: Schema) -> str:
        name = " & ".join(map(schema.get_column_name, self.columns))
        return f"{name} ({self.role})" if self._is_statistic else name

    def describe_kind(self) -> tuple[str, None]:
        return "a lookup on a pair of columns", None

    def evaluate(self, operations: Operations) -> Value:
        if self.pairs is None:
            return operations.map_categories(self.columns[0], self.values)
        return operations.look_up(self.values, self.read_codes(operations))

    def read_codes(self, operations: Operations) -> Value:
        """Return the code of each row's category, or of its pair of categories."""
        codes = list(map(operations.read_codes, self.columns))
        return codes[0] if self.pairs is None else operations.find_pairs(self.pairs, *codes)

    def count_subset_categories(self) -> int | None:
        return (
            int(np.nanmax(self.values, initial=0)) if self.role is EncodingType.CATEGORY else None
        )

    def tabulate(self) -> Tabulation:
        return Tabulation(self.values, self._list_categories, self._is_statistic)

    def _list_categories(self, schema: Schema) -> list[Any]:
        """Return the categories by code. Those of a pair are tuples, with None for missing."""
        if self.pairs is None:
            return schema.categories[self.columns[0]]
        firsts, seconds = ([None, *schema.categories[column]] for column in self.columns)
        codes = (divmod(key, PAIR_BASE) for key in self.pairs.tolist())
        return [(firsts[first], seconds[second]) for first, second in codes]

    @classmethod
    def fit(cls, context: FitContext) -> Iterator[FittedFeature]:
        """Yield the features. The first feature of each column takes that column's index."""
        schema = context.reader.schema
        pending = set(schema.high_cardinality_columns) - schema.ordered
        for column, categories in schema.categories.items():
            if column not in pending:
                role = EncodingType.RANK if column in schema.ordered else EncodingType.CATEGORY
                codes = np.r_[np.nan, 1 : len(categories) + 1].astype(np.float32)
                yield FittedFeature(cls((column,), role, codes), replaced_column=column)
        for columns, pairs, (role, values, fold_values) in compute_statistics(context):
            feature, is_first = cls(columns, role, values, pairs), columns[0] in pending
            pending.discard(columns[0])
            # The statistics of a series must identify it exactly, as they will in later rows.
            is_series = set(columns) <= set(context.dependence.series_columns)
            override = None if is_series else FoldValues(feature, fold_values)
            yield FittedFeature(feature, override, columns[0] if is_first else None)
        for column, codes in list_subsets(context):
            yield FittedFeature(cls((column,), EncodingType.CATEGORY, codes))

    @classmethod
    def match_overrides(
        cls, old: Mapping[int, Self], new: Mapping[int, Self], overrides: Mapping[int, Override]
    ) -> Iterator[tuple[int, Override]]:
        """Yield the out-of-fold values of each new statistic that is nearly an old one."""
        candidates = {x: y for x in new if isinstance(y := overrides.get(x), FoldValues)}
        if old.keys() == new.keys() and all(
            np.array_equal(old[x].values, new[x].values, equal_nan=True) for x in old
        ):
            yield from ((x, replace(y, feature=old[x])) for x, y in candidates.items())
            return
        for feature, transform in old.items():
            if transform.role is EncodingType.MEAN and (
                match := transform._match([*candidates.values()])
            ):
                yield feature, match

    def _match(self, candidates: list["FoldValues"]) -> "FoldValues | None":
        """Return the closest candidate, of either sign: the commoner class may have changed."""
        min_difference, best = MAX_DIFFERENCE * np.sum(self.values.astype(float) ** 2), None
        for candidate in candidates:
            new, codes = candidate.feature, np.arange(len(self.values))
            if (new.columns, new.role) != (self.columns, self.role):
                continue
            if new.pairs is not None:
                codes = np.append(0, find_keys(new.pairs, self.pairs))
            for sign in (1, -1):
                difference = np.sum((sign * new.values[codes].astype(float) - self.values) ** 2)
                if difference < min_difference:
                    min_difference = difference
                    best = FoldValues(self, sign * candidate.values[:, codes])
        return best

    def write(self, feature: int, arrays: dict[str, HostArray]) -> Record:
        arrays[f"lookup.{feature}.values"] = np.asarray(self.values, "<f4")
        return {"role": self.role.value, "columns": list(map(int, self.columns))}

    @classmethod
    def write_section(
        cls, transforms: Mapping[int, Self], arrays: dict[str, HostArray]
    ) -> list[Record]:
        """Return the records. Two columns' keys are stored once, with their first feature."""
        records, owners = list[Record](), dict[tuple[int, ...], int]()
        for feature, transform in transforms.items():
            records.append(record := {"feature": int(feature)} | transform.write(feature, arrays))
            if transform.pairs is not None:
                record["pairs"] = owners.setdefault(transform.columns, record["feature"])
                arrays[f"lookup.{record['pairs']}.pairs"] = np.asarray(transform.pairs, "<i8")
        return records

    @classmethod
    def read(cls, record: Record, schema: Schema, arrays: Mapping[str, HostArray]) -> Self:
        name, columns = f"lookup.{record['feature']}", get_field(record, "columns", list)
        require(
            len(columns) in (1, 2)
            and all(type(column) is int and column in schema.categories for column in columns),
            f"{name} does not refer to a categorical column, or to a pair of them",
        )
        sizes, pairs = [len(schema.categories[column]) for column in columns], None
        if len(columns) == 2:
            owner = get_field({"pairs": record["feature"]} | record, "pairs", int)
            pairs = get_array(arrays, f"lookup.{owner}.pairs", "<i8", None)
            _check_pairs(name, pairs, sizes)
        size = 1 + (sizes[0] if pairs is None else len(pairs))
        values = get_array(arrays, f"{name}.values", "<f4", size)
        role = get_choice(record, "role", {member.value: member for member in EncodingType})
        require(not np.isinf(values).any(), f"{name} has an infinite value")
        require(
            role is not EncodingType.CATEGORY
            or np.isin(values[~np.isnan(values)], range(1, MAX_CATEGORY_BINS)).all(),
            f"{name} has a category number outside 1 to {MAX_CATEGORY_BINS - 1}",
        )
        return cls(tuple(columns), role, values, pairs)


@dataclass(frozen=True)
class FoldValues:
    """Overrides a statistic with its value on the folds that do not have the row."""

    is_out_of_fold: ClassVar[bool] = True
    feature: CategoricalFeature
    values: HostArray  # [fold, code]

    def compute(self, operations: Operations, folds: Array | None) -> Array:
        assert folds is not None
        starts = folds * np.int64(self.values.shape[1])
        return operations.look_up(self.values.ravel(), starts + self.feature.read_codes(operations))

    def take(self, rows: Array) -> Self:
        return self


def _check_pairs(name: str, pairs: HostArray, sizes: list[int]) -> None:
    codes = np.stack(np.divmod(pairs, PAIR_BASE), axis=1)
    require(np.all((codes >= 0) & (codes <= sizes)), f"{name} pairs categories that do not exist")
    require(np.all(np.diff(pairs) > 0), f"the pairs of {name} do not ascend")
