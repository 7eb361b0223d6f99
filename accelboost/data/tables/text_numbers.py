"""Infers and parses the formats of numbers in text columns, such as `$1,234.50` or `12 kg`.

Identifiers that resemble numbers, such as postcodes, are detected and stay categorical.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from .columns import ColumnType
from .text_formats import (
    SUPERMAJORITY_FRACTION,
    TextColumnSummary,
    TextFormat,
    has_digit,
    is_supermajority,
)

MAX_DISTINCT_UNITS = 5  # with more and no dominant unit, the letters are part of an identifier
MIN_POSTCODE_DIGITS = 5  # integers that all have one length, at least this, may be postcodes

_CURRENCY = r"[A-Z]{0,2}[$¢£¥₠-₿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?)(?=\s)"
_UNIT = r"[%‰]|°\s?[CF]?|(?!(?:st|nd|rd|th)$)[^\W\d_]{2,12}[.23]?|[ghklmstKLMVW][23²³]?"
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−]?)(?:(?P<currency>{_CURRENCY})\s*(?P<inner_sign>[-−]?))?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\s]{0,40}\d)?(?:[eE][-+]\d+)?)"
    rf"\s*(?P<unit>(?:{_CURRENCY}|{_UNIT})(?:/\w{{1,8}})?)?(?(open)\))"
)
# Both dicts are keyed by the decimal mark.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{separator}'’\s]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}(?=\.|$))"
        rf"([{mark}]\d+)?([eE][-+]\d+)?"
    )
    for mark, separator in (".,", ",.")
}
_GROUP_SEPARATORS = {mark: re.compile(rf"[{separator}'’\s]") for mark, separator in (".,", ",.")}
_INTEGER_PAIR = re.compile(r"\d+,\d\d?")
_IDENTIFIER = re.compile(r"[^\W\d]|(?=.*\d)\w[\w./-]*")  # X, 7B, V57.1, 12345-6789


class Amount(NamedTuple):
    """The sign, digits and unit of a number in text. `digits` keeps its separators."""

    is_negative: bool
    digits: str
    unit: str

    @property
    def is_unitless_integer(self) -> bool:
        """Whether the amount has only decimal digits, with no separator, exponent or unit."""
        return self.digits.isdecimal() and not self.unit

    def has_unit(self, unit: str) -> bool:
        """Return whether the amount is in `unit`. A "0" with no unit matches every unit."""
        is_same = self.unit == unit or _normalize_unit(self.unit) == _normalize_unit(unit)
        return is_same or (self.digits, self.unit) == ("0", "")


def _normalize_unit(unit: str) -> str:
    """Return `KG` and `Kg` as `kg`. Case still distinguishes `m` from `M`, and `mW` from `MW`."""
    return unit.lower() if unit != "M" and (unit.isupper() or unit.istitle()) else unit


@dataclass(frozen=True)
class NumberFormat(TextFormat):
    """Numbers with one decimal mark and one unit, which is dropped in parsing."""

    column_type = ColumnType.NUMBER

    decimal_mark: str  # "." or ","
    unit: str  # a unit or a currency sign; empty if there is none
    sentinel: str | None = None  # a lowercase word that denotes a missing value

    def parse(self, text: str) -> float:
        amount = _split_amount(text)
        if amount is None and text.lower() == self.sentinel:
            return math.nan
        if amount is None or not self.accepts_amount(amount):
            raise ValueError(text)
        digits = _GROUP_SEPARATORS[self.decimal_mark].sub("", amount.digits)
        magnitude = float(digits.replace(",", "."))
        return -magnitude if amount.is_negative else magnitude

    def accepts_amount(self, amount: Amount) -> bool:
        """Return whether the unit and the separators of `amount` match this format."""
        digits_pattern = _DIGITS[self.decimal_mark]
        return amount.has_unit(self.unit) and bool(digits_pattern.fullmatch(amount.digits))

    def __str__(self) -> str:
        return f"numbers written like {f'1234{self.decimal_mark}5 {self.unit}'.strip()!r}"


def infer_number_format(summary: TextColumnSummary) -> NumberFormat | None:
    """Return the number format of a text column, or None if it is categorical.

    Raise `ValueError` if the decimal mark is ambiguous, or if the column has high cardinality and
    no single format parses all its numbers.
    """
    if not is_supermajority([_split_amount(text) for text in summary.sample]):
        return None
    amount_by_text = {text: _split_amount(text) for text in summary.values}
    amounts = {text: amount for text, amount in amount_by_text.items() if amount}
    non_numeric_texts = [text for text, amount in amount_by_text.items() if not amount]
    unit_counts = Counter(_normalize_unit(amount.unit) for amount in amounts.values())
    main_unit, main_count = unit_counts.most_common(1)[0]
    has_dominant_unit = main_count > SUPERMAJORITY_FRACTION * len(amounts)
    has_many_units = len(unit_counts) > MAX_DISTINCT_UNITS and not has_dominant_unit
    if has_many_units or _is_identifier_column(summary, list(amounts.values()), non_numeric_texts):
        return None
    example = max((text for text in amounts if amounts[text].has_unit(main_unit)), key=len)
    if sentinel := _find_sentinel(summary, non_numeric_texts):
        non_numeric_texts = []
    point_format = NumberFormat(".", amounts[example].unit, sentinel)
    comma_format = NumberFormat(",", amounts[example].unit, sentinel)
    rejected_texts = (text for text in amounts if not point_format.accepts_amount(amounts[text]))
    invalid_text = next(iter(non_numeric_texts or rejected_texts), None)
    if invalid_text is None:
        _check_decimal_mark(summary, amounts)
        return point_format
    if not non_numeric_texts and all(map(comma_format.accepts_amount, amounts.values())):
        return comma_format
    if not summary.is_high_cardinality:
        return None
    raise summary.make_error(
        f"numbers as text, such as {example!r}, beside {invalid_text!r}", "numbers"
    )


def _find_sentinel(summary: TextColumnSummary, non_numeric_texts: list[str]) -> str | None:
    """Return the word that denotes a missing value, or None.

    The column must have high cardinality, and `non_numeric_texts` must all be one word, ignoring
    case, that has no digit and occurs in at least `min_rows` rows.
    """
    words = {text.lower() for text in non_numeric_texts}
    if not (summary.is_high_cardinality and len(words) == 1) or has_digit(word := words.pop()):
        return None
    row_count = summary.count_rows(lambda text: text.lower() == word)
    return word if row_count >= summary.min_rows else None


def _split_amount(text: str) -> Amount | None:
    """Split `text` into its sign, digits and unit, or return None if it is not a number."""
    match = _AMOUNT.fullmatch(text)
    if match is None:
        return None
    parenthesis, sign, currency, inner_sign, digits, unit = match.groups("")
    if not (_DIGITS["."].fullmatch(digits) or _DIGITS[","].fullmatch(digits)):
        return None
    return Amount(bool(parenthesis or inner_sign or sign.strip("+")), digits, currency + unit)


def _is_identifier_column(
    summary: TextColumnSummary, amounts: list[Amount], non_numeric_texts: list[str]
) -> bool:
    """Return whether a column of mostly integers holds identifiers rather than quantities.

    If no placeholder or other non-numeric value explains why the integers are text, they are taken
    to be text on purpose, unless the column has high cardinality and few repeats.
    """
    if not is_supermajority([amount.is_unitless_integer for amount in amounts]):
        return False
    integers = [amount.digits for amount in amounts if amount.is_unitless_integer]
    if any(map(_IDENTIFIER.fullmatch, non_numeric_texts)) or any(
        digits[0] == "0" and digits != "0" for digits in integers
    ):
        return True
    if len(integers) < len(amounts):  # with low cardinality, "1,2" is a list of two identifiers
        return not summary.is_high_cardinality and any(
            _INTEGER_PAIR.fullmatch(amount.digits) for amount in amounts
        )
    has_non_numeric_values = summary.has_placeholder or bool(non_numeric_texts)
    if len(set(map(len, integers))) == 1 and len(integers[0]) >= MIN_POSTCODE_DIGITS:
        return summary.has_repeats or not has_non_numeric_values
    return not has_non_numeric_values and (summary.has_repeats or not summary.is_high_cardinality)


def _check_decimal_mark(summary: TextColumnSummary, amounts: dict[str, Amount]) -> None:
    """Raise `ValueError` if a point may be a thousands separator, as in 1.234 along with 567."""
    texts_with_point = [text for text, amount in amounts.items() if "." in amount.digits]
    comma_format_matches = (_DIGITS[","].fullmatch(amount.digits) for amount in amounts.values())
    if 0 < len(texts_with_point) < len(amounts) and all(comma_format_matches):
        raise summary.make_error(
            f"ambiguous numbers as text: the point in {texts_with_point[0]!r} may mark decimals or "
            "thousands",
            "numbers",
        )
