"""The state that a stream carries: what the signature pairs, and then what shapes suggest."""

from collections.abc import Mapping

import onnx_ir as ir

from executor.feeds import describe_ports
from executor.ports import Port
from executor.session import Session
from executor.shell import quoted
from interchange.errors import InputError, listing
from interchange.graph.moves import sources
from interchange.graph.queries import all_nodes
from interchange.operators import traits
from interchange.signatures import Role
from interchange.signatures.axes import free_axes
from interchange.signatures.recognition import Conventions
from interchange.signatures.state import StateMatcher, StatePair
from interchange.transforms.state import check_forward, expose_state


def pair_state(
    session: Session, state: Mapping[str, str | None] | None
) -> tuple[Session, Conventions, list[StatePair]]:
    """The session to run, which may be of a rewritten model, and its pairs."""
    conventions = Conventions(session.model)
    if state is not None and not state:
        return session, conventions, []
    pairs = find_pairs(session, state or {})
    # A guess from shapes alone says nothing about what the cells do.
    is_exposed = any(pair.reason != "by shape" for pair in pairs)
    if is_exposed or not any(traits(node).states for node in all_nodes(session.model)):
        return session, conventions, pairs
    session = session.with_model(expose_state(session.model))
    return session, Conventions(session.model), find_pairs(session, state or {})


def find_pairs(session: Session, given: Mapping[str, str | None]) -> list[StatePair]:
    """The pairs, in the order of the inputs. An input that is given None is no state."""
    matcher = session.signature.match_state(given)
    if series := _series_among(session, matcher, given):
        matcher = session.signature.match_state(dict.fromkeys(series) | dict(given))
    _match_shapes(matcher)
    # A state that starts from the end of a piece cannot go on into the next, unless asked.
    for pair in matcher.pairs:
        for cell in matcher.cells(pair.input) if pair.reason.startswith("by") else ():
            check_forward(cell)
    order = [port.name for port in session.inputs]
    return sorted(matcher.pairs, key=lambda pair: order.index(pair.input))


def _series_among(
    session: Session, matcher: StateMatcher, given: Mapping[str, str | None]
) -> list[str]:
    """The inputs that run along time. An output of the same shape and a like name is no state."""
    guessed = [pair.input for pair in matcher.pairs if pair.reason == "by name"]
    if any(session.signature[name].role is Role.CACHE for name in guessed):
        return []  # Beside a cache, what is as long as the source is the cache of its attention.
    names = [*(name for name, output in given.items() if output is None), *matcher.inputs]
    names = [*names, *(name for name in guessed if session.signature[name].role is Role.STATE)]
    ports = {port.name: port for port in session.inputs if port.is_required and port.shape}
    plain = session.signature.updated({name: {"role": Role.SIGNAL} for name in guessed})
    times = {
        name: (ports[name].shape or ())[axis]
        for name in names
        if name in ports and (axis := plain[name].time_axis) in free_axes(ports[name].shape)
    }
    lead = next(iter(times), None)
    if lead is None or (lead in guessed and lead != next(iter(ports))):
        return []
    return [
        name
        for name, size in times.items()
        if size == times[lead] and (size or ports[name].shape == ports[lead].shape)
    ]


def data_input(session: Session) -> str:
    """The input that takes the series unless another is named."""
    ports = (p for p in session.inputs if p.is_required and p.shape != ())
    names = (port.name for port in ports if not session.signature[port.name].is_marker)
    name = Conventions(session.model).declared.input or next(names, None)
    if name is None:
        raise InputError(
            f"No input takes a series: the model has {describe_ports(session.inputs)}."
        )
    return name


def _match_shapes(matcher: StateMatcher) -> None:
    """The last resort: a float output of the same shape that the input has a part in."""
    ports = {name: Port.of(value) for name, value in matcher.inputs.items()}
    floats = [name for name, port in ports.items() if port.dtype and "float" in port.dtype.name]

    def suits(source: ir.Value, target: ir.Value) -> bool:
        port = ports[source.name or ""]
        sizes = _fixed_sizes(port)
        is_like = sizes is not None and sizes == _fixed_sizes(Port.of(target))
        return port.name in floats and port.is_required and is_like and source in sources(target)

    candidates = {name: outputs for name, outputs in matcher.candidates(suits).items() if outputs}
    others = [name for name, port in ports.items() if name not in candidates and port.shape != ()]
    if candidates and matcher.lacks_data(others):
        # Something must be the data: by convention, the first input.
        candidates.pop(floats[0], None)
    matcher.assign_unique(candidates, "by shape")
    if unclear := [name for name in candidates if name in matcher.inputs]:
        outputs = dict.fromkeys(output for name in unclear for output in candidates[name])
        raise InputError(
            f"The state is ambiguous: {listing(unclear)} could be fed by {listing(outputs)}. "
            f"Name each pair with --state {quoted(f'{unclear[0]}=OUTPUT')} (in Python, "
            f"state={{{unclear[0]!r}: 'OUTPUT'}}), or leave OUTPUT empty (None) for an input "
            "that is no state."
        )


def _fixed_sizes(port: Port) -> list[int | None] | None:
    return None if port.shape is None else [s if isinstance(s, int) else None for s in port.shape]
