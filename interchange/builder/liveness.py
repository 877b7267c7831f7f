"""What a model must hold in order to compute some terms."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from interchange.builder.downgrades import Spelling
from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.targets import spell


class Live(NamedTuple):
    """Terms and calls, oldest first, those inside bodies included."""

    terms: Sequence[Term]
    calls: Sequence[Call]
    spellings: Mapping[Call, Spelling]
    replaced: Mapping[Term, Term]
    """The terms that a live call supersedes, and what is read instead of each."""


def find_live(outputs: Collection[Term], opset: int) -> Live:
    """It depends on the opset, since an older form may hold an input as an attribute."""
    live = _walk(outputs, opset, {})
    replaced = _replacements(live.calls)
    return _walk(outputs, opset, replaced) if replaced else live


def _walk(outputs: Iterable[Term], opset: int, replaced: Mapping[Term, Term]) -> Live:
    spellings: dict[Call, Spelling] = {}

    def follow(call: Call) -> Iterable[Term | None]:
        spellings[call] = spelling = spell(call, opset)
        read = spelling.inputs
        if call.bodies:
            read = [*read, *(term for body in call.bodies for term in body.results)]
        return [term and replaced.get(term, term) for term in read] if replaced else read

    terms, calls = ancestors((replaced.get(term, term) for term in outputs), follow)
    return Live(terms, calls, spellings, replaced)


def _replacements(calls: Sequence[Call]) -> dict[Term, Term]:
    """Each superseded term, and the end of its chain of replacements."""
    pairs = (pair for call in calls[::-1] if call.supersedes for pair in call.supersedes.items())
    direct = {old: new for old, new in pairs if old.scope is new.scope and old is not new}

    def last(term: Term) -> Term:
        while term in direct:
            term = direct[term]
        return term

    return {old: last(old) for old in direct}
