"""What a model must hold in order to compute some terms."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from interchange.builder.downgrades import Spelling
from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.targets import fitting, spell


class Live(NamedTuple):
    """Terms and calls, oldest first, those inside bodies included."""

    terms: Sequence[Term]
    calls: Sequence[Call]
    spellings: Mapping[Call, Spelling]
    replaced: Mapping[Term, Term]
    """The terms that are not written, and what is read instead of each."""
    is_reordered: bool = False
    """Whether some replacement is younger than a call that reads it."""


def find_live(outputs: Collection[Term], opset: int, given: Mapping[Term, Term]) -> Live:
    """It depends on the opset, since an older form may hold an input as an attribute.

    Beside the `given` replacements, an alias gives way to its input, and a term to the live call
    that supersedes it.
    """
    live = _walk(outputs, opset, given)
    aliases = {c.outputs[0]: x for c in live.calls if c.is_alias and (x := _meant(c, opset))}
    pairs = (pair for c in live.calls[::-1] if c.supersedes for pair in c.supersedes.items())
    superseded = {old: new for old, new in pairs if old.scope is new.scope and old is not new}
    replaced = _chains_followed({**aliases, **superseded, **given})
    if superseded:
        return _walk(outputs, opset, replaced)._replace(is_reordered=True)
    terms = [term for term in live.terms if term not in aliases]
    return Live(terms, [call for call in live.calls if not call.is_alias], live.spellings, replaced)


def _walk(outputs: Iterable[Term], opset: int, replaced: Mapping[Term, Term]) -> Live:
    spellings: dict[Call, Spelling] = {}

    def follow(call: Call) -> Iterable[Term | None]:
        spellings[call] = spelling = spell(call, opset)
        read = [_meant(call, opset)] if call.is_alias else spelling.inputs
        if call.bodies:
            read = [*read, *(term for body in call.bodies for term in body.results)]
        return [term and replaced.get(term, term) for term in read] if replaced else read

    terms, calls = ancestors((replaced.get(term, term) for term in outputs), follow)
    return Live(terms, calls, spellings, replaced)


def _meant(alias: Call, opset: int) -> Term | None:
    fused = alias.fused
    return fused if fused and fused.call and fitting(fused.call, opset) else alias.inputs[0]


def _chains_followed(direct: Mapping[Term, Term]) -> dict[Term, Term]:
    def last(term: Term) -> Term:
        while term in direct:
            term = direct[term]
        return term

    return {old: last(old) for old in direct}
