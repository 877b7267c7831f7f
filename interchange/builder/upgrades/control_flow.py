"""The first version of Scan, which had a batch axis."""

from collections.abc import Callable, Sequence

from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import as_shape, size_of
from interchange.builder.upgrades.registry import upgrade
from interchange.builder.value import Operand, Value


@upgrade("Scan", before=9)
def scan(
    lengths: Value | None,
    *inputs: Value,
    body: Callable[..., Sequence[Value]],
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> tuple[Value, ...]:
    """This version scans each row of a batch, up to a length of its own."""
    count = len(inputs) - num_scan_inputs

    def whole_row(*row: Value) -> tuple[Value, ...]:
        settings = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return apply("Scan", row, {"body": body, **settings})

    if lengths is None:
        return op.scan(*inputs, body=whole_row, num_scan_inputs=len(inputs))

    def step(*arguments: Value) -> list[Value]:
        *taken, is_within = arguments
        results = body(*taken)
        idle: list[Operand] = [*taken[:count], *[0] * (len(results) - count)]
        return [op.where(is_within, new, old) for new, old in zip(results, idle, strict=True)]

    def ragged_row(*row: Value) -> tuple[Value, ...]:
        return op.scan(*row, body=step, num_scan_inputs=num_scan_inputs + 1)

    sequences = [
        op.reverse_sequence(x, lengths, batch_axis=0, time_axis=1) if is_reversed else x
        for x, is_reversed in zip(inputs[count:], directions or [0] * num_scan_inputs, strict=True)
    ]
    times = op.range(0, op.reshape(as_shape([size_of(sequences[0], 1)]), []), 1)
    rows = [*inputs[:count], *sequences, op.less(times, op.unsqueeze(lengths, [1]))]
    return op.scan(*rows, body=ragged_row, num_scan_inputs=len(rows))
