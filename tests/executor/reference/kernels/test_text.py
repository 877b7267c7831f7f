"""Operators on strings, and n-gram counts."""

import itertools

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import Draw, compute, draws, floats, ints, texts
from tests.support.nodes import assert_same

SAMPLES = texts(
    *["", "a", "A", "ab", "aB", "Ab", "b", "a\n", "a\nb", "a b", "a.b", "12", "\u0663", "\u00e9"],
    *["\u00c9", "_", "]", "[", "-", "\v", "a{,2}", "^", "&", "\U0001f600"],
)
PATTERNS = [
    *(r"\w+", r"\W", r"\d+", r"\D", r"\s", r"a\Sb", r"[\w.]+", r"[^\W\d]+", r"[\D]", r"a\b.b"),
    *(
        r"a\Bb",
        r"\pL+",
        r"\p{Lu}",
        r"\PL",
        r"\p{^Ll}",
        r"[\pN_]+",
        r"[[:alpha:]]+",
        r"[[:^digit:]]",
    ),
    *(r"[[:punct:]]", r"[]a]", r"[^]a]", r"[[]", r"[a&&-]", r"[\^-]", r"\Qa.b\E", r"\Qa.", r"ab\z"),
    *(r"(?i)ab", r"a(?i)b", r"a(?i)b|a", r"(a(?i))b", r"(?i)a(?-i)b", r"(?i:\x{e9})", r"(?U)a+"),
    *(r"(?P<n>a)b", r"(?<n>a)b", r"(?:a|b)+", r"a$\n", r"(?m)a$\n^b", r"(?m)a$\n", r"a$\nb"),
    *(r"(?s)a.b", r"a.b", r"a{,2}", r"\x{1F600}", r"\141", r"\x61", "."),
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_mean_what_they_do_in_re2(pattern):
    Draw(0).check("RegexFullMatch", SAMPLES, pattern=pattern, opset=20)


@pytest.mark.parametrize("pattern", ["(a", "a)", "[a", r"\p{Greek}", "[[:vowel:]]"])
def test_a_pattern_that_cannot_be_followed_is_refused(pattern):
    with pytest.raises(ix.Error):
        compute("RegexFullMatch", SAMPLES, pattern=pattern, opset=20)


def _phrases(draw, shape):
    phrases = [
        "".join(draw.rng.choice(list("ab ,,"), draw.integer(0, 6))) for _ in np.ndindex(shape)
    ]
    return texts(*phrases).reshape(shape)


def test_split_and_concat_agree_with_onnxruntime():
    for draw in draws(40):
        x = _phrases(draw, draw.shape(0, 2, empty=False))
        attributes = draw.choice({}, {"delimiter": ","}, {"delimiter": ",,"}, {"delimiter": ""})
        attributes |= draw.choice({}, {"maxsplit": draw.integer(0, 2)})
        draw.check("StringSplit", x, outputs=2, opset=20, **attributes)
        draw.check("StringConcat", x, _phrases(draw, draw.broadcastable(x.shape)), opset=20)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"stopwords": ["the", "IS"]}, ["Stra\u00dfe", "\u0130ri"]),
        (
            {"stopwords": ["the", "IS"], "is_case_sensitive": 1},
            ["The", "Stra\u00dfe", "Is", "\u0130ri"],
        ),
        ({"case_change_action": "UPPER"}, ["THE", "STRA\u00dfE", "IS", "\u0130RI"]),
        ({"case_change_action": "LOWER"}, ["the", "stra\u00dfe", "is", "iri"]),
        (
            {"case_change_action": "LOWER", "locale": "tr_TR"},
            ["the", "stra\u00dfe", "\u0131s", "iri"],
        ),
    ],
)
def test_normalizer(attributes, expected):
    x = texts(["The", "Stra\u00dfe", "Is", "\u0130ri"])
    assert_same(compute("StringNormalizer", x, **attributes), texts(expected))


def test_n_gram_counts_agree_with_onnxruntime():
    for draw in draws(30):
        pools = [list(itertools.product(range(3), repeat=n))[draw.flag() :: 2] for n in (1, 2, 3)]
        tokens = [token for pool in pools for gram in pool for token in gram]
        count, shortest = sum(map(len, pools)), draw.integer(1, 3)
        mode, kind = draw.choice("TF", "IDF", "TFIDF"), draw.choice("int64", "str")
        draw.check(
            "TfIdfVectorizer",
            draw.whole((*draw.shape(0, 1, empty=False), draw.integer(0, 12)), 0, 3, kind),
            mode=mode,
            min_gram_length=shortest,
            max_gram_length=draw.integer(shortest, 3),
            max_skip_count=draw.integer(0, 3),
            ngram_counts=[0, len(pools[0]), len(pools[0]) + 2 * len(pools[1])],
            ngram_indexes=(
                draw.rng.permutation(count) if mode == "TF" else np.arange(count)
            ).tolist(),
            weights=draw.array(count).tolist(),
            **{"pool_int64s": tokens}
            if kind == "int64"
            else {"pool_strings": list(map(str, tokens))},
        )


def test_weights_follow_the_pool_and_not_the_output():
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    pool = {"pool_int64s": [5, 6], "ngram_counts": [0], "ngram_indexes": [1, 0]}
    y = compute(
        "TfIdfVectorizer", ints(5, 5, 6), mode="TFIDF", weights=[10.0, 1.0], **lengths, **pool
    )
    assert_same(y, floats(1, 20))
