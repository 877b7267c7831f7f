"""Regular expressions in RE2's syntax, which ONNX prescribes, rewritten for Python's `re`."""

import re
import sys
import unicodedata
from functools import cache
from itertools import groupby

_NAMED_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
# In RE2, unlike Python, these hold only ASCII characters.
_PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": _NAMED_CLASSES["word"]}
_REWRITTEN = {r"\b": r"(?a:\b)", r"\B": r"(?a:(?!\b))", r"\z": r"\Z", "{,": r"\{,"}

_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\[1-7][0-7]{1,2}|\\."
_MEMBER = rf"\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]]"
_MEMBERS = re.compile(rf"{_MEMBER}|\]", re.DOTALL)
_TOKENS = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|\[\^?\]?(?:{_MEMBER})*+\]|{_ESCAPE}|\(\?[-imsU]*[:)]|\(\?<|\{{,|.",
    re.DOTALL,
)


def compile_re2(pattern: str) -> re.Pattern[str]:
    """A pattern that matches what RE2 would. Unicode scripts such as `\\p{Greek}` are refused."""
    parts: list[str] = []
    # RE2's `(?i)` holds to the end of its group, where Python knows only `(?i:...)`. So for each
    # open group, these are the flags that must be closed at its end and reopened after a `|`.
    flags: list[list[str]] = [[]]
    for token in _TOKENS.findall(pattern):
        if token.startswith("(?") and token.endswith(")"):
            flags[-1].append(_flag_group(token))
            parts.append(flags[-1][-1])
        elif token.startswith("("):
            flags.append([])
            parts.append({"(": "(", "(?<": "(?P<"}.get(token) or _flag_group(token))
        elif token == "|":
            parts += [")" * len(flags[-1]), "|", *flags[-1]]
        elif token == ")" and len(flags) > 1:
            parts.append(")" * (len(flags.pop()) + 1))
        else:
            parts.append(_rewrite(token))
    try:
        return re.compile("".join(parts) + ")" * len(flags[0]))
    except re.error as error:
        raise ValueError(f"the pattern {pattern!r} is invalid: {error.msg}") from None


def _flag_group(token: str) -> str:
    """Opens a group with flags. Greediness, `U`, makes no difference to a full match."""
    return token[:-1].replace("U", "").removesuffix("-") + ":"


def _rewrite(token: str) -> str:
    if token == "$":
        # Python's `$` also matches before a final newline, which RE2's does only where `^` follows.
        return r"(?:\Z|(?=\n^))"
    if token.startswith(r"\Q"):
        return re.escape(token[2:].removesuffix(r"\E"))
    if token.startswith("[") and len(token) > 1:
        opening = "[^" if token.startswith("[^") else "["
        inside = _MEMBERS.findall(token[len(opening) : -1])
        return opening + "".join(_class_members(m) or _literal(m, "[]&|~") for m in inside) + "]"
    if members := _class_members(token):
        return f"[{members}]"
    return _REWRITTEN.get(token) or _literal(token, "")


def _literal(token: str, special: str) -> str:
    if token.startswith(r"\x{"):
        return rf"\U{int(token[3:-1], 16):08x}"
    if re.fullmatch(r"\\[1-7][0-7]{1,2}", token):
        return rf"\U{int(token[1:], 8):08x}"
    return "\\" + token if token in special else token


def _class_members(token: str) -> str | None:
    """What stands between brackets for a named class, or None if the token is not one."""
    if token.startswith("[:") and token.strip("[:^]") in _NAMED_CLASSES:
        members, negated = _NAMED_CLASSES[token.strip("[:^]")], "^" in token
    elif token.lower() in (r"\d", r"\s", r"\w"):
        members, negated = _PERL_CLASSES[token[1].lower()], token.isupper()
    elif token.lower().startswith(r"\p"):
        members, negated = _category(token[2:].strip("{^}")), (token[1] == "P") != ("^" in token)
    elif token.startswith("[:"):
        raise ValueError(f"there is no character class {token!r}")
    else:
        return None
    return _complement(members) if negated else members


@cache
def _category(name: str) -> str:
    def belongs(character: str) -> bool:
        category = unicodedata.category(character)
        return name == "Any" or (name in (category, category[0]) and category != "Cn")

    runs = (list(run) for inside, run in groupby(_every_character(), belongs) if inside)
    if members := "".join(_span(run[0], run[-1]) for run in runs):
        return members
    raise ValueError(f"{name!r} is not a Unicode general category, and scripts are not supported")


@cache
def _complement(members: str) -> str:
    runs = re.findall(f"[^{members}]+", _every_character())
    return "".join(_span(run[0], run[-1]) for run in runs)


def _span(first: str, last: str) -> str:
    return rf"\U{ord(first):08x}-\U{ord(last):08x}"


def _every_character() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))
