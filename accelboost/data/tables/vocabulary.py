"""Tokenizes free text into unigrams and bigrams ("terms"). A token is a word or a symbol.

A saved model stores the version of its tokenizer, so an existing tokenizer must never change.
"""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

MAX_TERMS = 50_000
MAX_SAMPLED_TEXTS = 200_000  # the maximum number of texts read to build a vocabulary
LATEST_TOKENIZER = 2  # the version that new models use

_IDEOGRAPHS = "\u3040-\u9fff"  # Chinese and Japanese, where each character is a token
# Thai, Lao, Myanmar and Khmer, which have no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_TOKEN_V1 = re.compile(rf"[^\W{_IDEOGRAPHS}]+|\S")
_ASCII_TOKEN = re.compile(r"[a-z0-9]+|\S")
_UNSPACED_RUN = re.compile(rf"[{_UNSPACED}]")
_SPACED_WORD = re.compile(rf"[^\s{_IDEOGRAPHS}{_UNSPACED}]+|[{_UNSPACED}]{{1,4}}|\S")


@cache
def _compile_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns of a token and of a letter with its combining marks."""
    # Combining marks are listed explicitly, because `\w` excludes them.
    marks = [
        character
        for character in map(chr, range(0x300, 0x10000))
        if unicodedata.category(character)[0] == "M"
    ]
    mark = f"[{''.join(marks)}\u200c\u200d]"
    letter = rf"[^\W_{_IDEOGRAPHS}{_UNSPACED}]"
    token = rf"{letter}+(?:{mark}+{letter}*)*|[{_UNSPACED}]+|\S{mark}*"
    return re.compile(token), re.compile(rf".{mark}*")


def _tokenize_v2(text: str) -> list[str]:
    """Tokenize lowercase text. A run in a script without spaces gives its character bigrams."""
    if text.isascii():
        return _ASCII_TOKEN.findall(text)
    token_pattern, letter_pattern = _compile_patterns()
    tokens = []
    for token in token_pattern.findall(unicodedata.normalize("NFC", text)):
        letters = letter_pattern.findall(token) if _UNSPACED_RUN.match(token) else []
        tokens += list(map("".join, itertools.pairwise(letters))) or [token]
    return tokens


TOKENIZERS: dict[int, Callable[[str], list[str]]] = {1: _TOKEN_V1.findall, 2: _tokenize_v2}


def tokenize(text: Any, tokenizer: int = LATEST_TOKENIZER) -> list[str]:
    """Return the lowercase tokens of `text`, or none if it is not a string."""
    return TOKENIZERS[tokenizer](text.lower()) if isinstance(text, str) else []


def extract_terms(text: Any, tokenizer: int = LATEST_TOKENIZER) -> set[str]:
    """Return the distinct unigrams and bigrams of `text`."""
    tokens = tokenize(text, tokenizer)
    return {*tokens, *map(" ".join, itertools.pairwise(tokens))}


def count_spaced_words(text: str) -> int:
    """Count whitespace-separated words. An ideograph, or four unspaced letters, counts as one."""
    return len(_SPACED_WORD.findall(text))


@dataclass(frozen=True)
class Vocabulary:
    """The terms that a model stores for a free-text column, and their tokenizer's version."""

    terms: tuple[str, ...]  # sorted
    tokenizer: int = LATEST_TOKENIZER

    def __hash__(self) -> int:
        """Return a constant-time hash, because a table's cache is looked up for every feature."""
        return len(self.terms)

    @classmethod
    def from_texts(cls, texts: Iterable[Any], min_texts: int) -> Self:
        """Build a vocabulary of the `MAX_TERMS` most frequent terms of the distinct `texts`.

        A term in fewer than `min_texts` texts is excluded, because it may identify a person.
        """
        sorted_texts = sorted(text for text in texts if isinstance(text, str))
        term_sets = map(extract_terms, sorted_texts[:: len(sorted_texts) // MAX_SAMPLED_TEXTS + 1])
        counts = Counter(itertools.chain.from_iterable(term_sets))
        ranked_terms = sorted(
            (-count, term) for term, count in counts.items() if count >= min_texts
        )
        return cls(tuple(sorted(term for _, term in ranked_terms[:MAX_TERMS])))

    @cached_property
    def _term_indices(self) -> dict[str, int]:
        return {term: index for index, term in enumerate(self.terms)}

    def make_term_matrix(self, texts: list[Any]) -> csr_array:
        """Return the binary document-term matrix, with an empty last row for a missing text."""
        term_indices = self._term_indices
        rows = [
            sorted(
                term_indices[term]
                for term in extract_terms(text, self.tokenizer)
                if term in term_indices
            )
            for text in (*texts, None)
        ]
        indptr = np.cumsum([0, *map(len, rows)])
        indices = np.fromiter(itertools.chain.from_iterable(rows), np.int32, indptr[-1])
        return csr_array((np.ones(len(indices)), indices, indptr), (len(rows), len(term_indices)))
