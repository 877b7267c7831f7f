"""Operators on strings, and the counting of n-grams."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import check_choice, chosen
from executor.reference.kernels.re2 import compile_re2
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.tensors import Array, DType

# These languages pair I with a dotless i, and i with a dotted I.
_TURKIC_LANGUAGES = ("tr", "az")
_TURKIC_LOWER = str.maketrans("I\u0130", "\u0131i")
_TURKIC_UPPER = str.maketrans("i", "\u0130")


@kernel("StringConcat")
def string_concat(x: Array, y: Array) -> Array:
    return np.asarray(np.add(x, y, dtype=object), object)


@kernel("StringSplit")
def string_split(x: Array, *, delimiter: str | None, maxsplit: int | None) -> tuple[Array, Array]:
    most = -1 if maxsplit is None else maxsplit
    rows = [_split(text, delimiter, most) for text in x.flat]
    counts = np.array(list(map(len, rows)), np.int64)
    shape = (*x.shape, int(counts.max(initial=0)))
    check_tensor_size(shape, object)
    parts = np.full((len(rows), shape[-1]), "", object)
    for target, row in zip(parts, rows, strict=True):
        target[: len(row)] = row
    return parts.reshape(shape), counts.reshape(x.shape)


def _split(text: str, delimiter: str | None, most: int) -> list[str]:
    if not delimiter:
        return text.strip().split(None, most)
    return text.split(delimiter, most) if text else []


@kernel("RegexFullMatch", prepares=True)
def _prepare_regex_full_match(x: Array | None, *, pattern: str | None) -> Callable[[Array], Array]:
    matches = compile_re2(pattern or "").fullmatch
    return lambda x: np.array([bool(matches(text)) for text in x.flat], bool).reshape(x.shape)


@kernel("StringNormalizer")
def string_normalizer(
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str | None,
    stopwords: Sequence[str] | None,
) -> Array:
    if x.ndim not in (1, 2) or x.shape[:-1] not in ((), (1,)):
        raise ValueError("the input must have the shape [C] or [1, C]")
    changes = _case_changes(locale or "")
    change = chosen("case_change_action", case_change_action, changes)
    key = changes["NONE" if is_case_sensitive else "LOWER"]
    dropped = set(map(key, stopwords or ()))
    kept = [change(text) for text in x.flat if key(text) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


def _case_changes(locale: str) -> dict[str, Callable[[str], str]]:
    turkic = re.split(r"[-_.]", locale)[0].lower() in _TURKIC_LANGUAGES
    lower, upper = (_TURKIC_LOWER, _TURKIC_UPPER) if turkic else ({}, {})
    return {
        "NONE": str,
        "LOWER": lambda text: _by_letter(str.lower, text.translate(lower)),
        "UPPER": lambda text: _by_letter(str.upper, text.translate(upper)),
    }


def _by_letter(change: Callable[[str], str], text: str) -> str:
    """Changes case one letter for one, as a C locale does: a sharp s does not become SS."""
    if text.isascii():
        return change(text)
    changed = (change(letter) for letter in text.replace("\u0130", change("\u0130")[0]))
    return "".join(new if len(new) == 1 else old for old, new in zip(text, changed, strict=True))


@kernel("TfIdfVectorizer", prepares=True)
def _prepare_tf_idf(
    x: Array | None,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] | None,
    pool_strings: Sequence[str] | None,
    weights: Sequence[float] | None,
    float_type: DType,
) -> Callable[[Array], Array]:
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    if bool(pool_int64s) == bool(pool_strings):
        raise ValueError("give either pool_int64s or pool_strings")
    grams = list(_pool_grams(pool_int64s or pool_strings or (), ngram_counts))
    if len(grams) != len(ngram_indexes) or len(weights or grams) != len(grams):
        raise ValueError(f"the pool's {len(grams)} n-grams need an index and a weight each")
    if min(ngram_indexes) < 0 or max_skip_count < 0 or not 0 < min_gram_length <= max_gram_length:
        raise ValueError("the n-gram indexes, lengths or skip count are out of range")
    columns, width = dict(zip(grams, ngram_indexes, strict=True)), max(ngram_indexes) + 1
    check_tensor_size([width], float_type)
    factors = np.ones(width, float_type)
    if weights and mode != "TF":
        factors[list(ngram_indexes)] = weights
    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)

    def vectorize(x: Array) -> Array:
        if x.ndim not in (1, 2) or (x.dtype == object) != bool(pool_strings):
            raise ValueError("the input must have rank 1 or 2, and the type of the pool")
        check_tensor_size((*x.shape[:-1], width), float_type)
        counts = np.zeros((*x.shape[:-1], width), float_type)
        for row, tokens in zip(np.atleast_2d(counts), np.atleast_2d(x).tolist(), strict=True):
            found = (columns.get(gram) for gram in _grams(tokens, lengths, max_skip_count))
            np.add.at(row, [column for column in found if column is not None], 1)
        return np.asarray((np.minimum(counts, 1) if mode == "IDF" else counts) * factors)

    return vectorize


def _pool_grams(pool: Sequence[Any], starts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    for length, (start, stop) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
        if not 0 <= start <= stop <= len(pool) or (stop - start) % length:
            raise ValueError("ngram_counts does not divide the pool into whole n-grams")
        yield from (tuple(pool[first : first + length]) for first in range(start, stop, length))


def _grams(tokens: Sequence[Any], lengths: range, skips: int) -> Iterator[tuple[Any, ...]]:
    """The n-grams whose tokens are evenly spaced, with up to `skips` others between two."""
    for length in lengths:
        for stride in range(1, 2 if length == 1 else min(skips, len(tokens)) + 2):
            yield from zip(*(tokens[i * stride :] for i in range(length)), strict=False)
