"""The feeds that -i arguments stand for."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from executor.cli.printing import note
from interchange.errors import InputError, listing

if TYPE_CHECKING:
    import onnx_ir as ir

    from executor.data.media import Media
    from executor.session import Session


def one_sample(
    session: "Session", arguments: list[str] | None, media: "Media", random: bool, seed: int | None
) -> dict[str, Any]:
    from executor.cli.values import describe_value
    from executor.data.markers import with_markers
    from executor.data.reading import read_feeds
    from executor.feeds import describe_ports

    given = read_feeds(arguments, session.inputs, media)
    feeds = with_markers(session, given, media.rate)
    if added := [name for name in feeds if name not in given]:
        note(f"Filled in {listing(added)}, for a sample without padding.")
    missing = [port for port in session.inputs if port.is_required and port.name not in feeds]
    if missing and not random:
        raise InputError(
            f"The model needs {describe_ports(missing)}. Give each with -i NAME=FILE or "
            "-i NAME=LITERAL, all with -i FEEDS.npz, or add --random to generate them."
        )
    if missing:
        from executor.validation.inputs import generate_feeds

        feeds = generate_feeds(
            session.model, given=feeds, seed=seed or 0, signature=session.signature.given
        )
        generated = ", ".join(f"{p.name!r} {describe_value(feeds[p.name])}" for p in missing)
        note(f"Generated with seed {seed or 0}: {generated}")
    return feeds


def given_samples(model: "ir.Model", arguments: list[str]) -> Any:
    """The samples that the -i arguments give. Each NAME=VALUE holds for every one of them."""
    from executor.data.reading import read_bundle, read_feeds
    from executor.ports import Port
    from executor.validation.samples import read_samples

    inputs, outputs = ([*map(Port.of, side)] for side in (model.graph.inputs, model.graph.outputs))
    named = [a for a in arguments if "=" in a and not os.path.exists(a)]  # noqa: PTH110
    paths = [argument for argument in arguments if argument not in named]
    shared = read_feeds(named, inputs)
    if not paths:
        return shared
    if not any(Path(path).is_dir() for path in paths):
        # Files that hold different inputs make one sample together.
        names = [name for path in paths for name in read_bundle(path, inputs, given=shared)]
        if len(names) == len(set(names)):
            return read_feeds(arguments, inputs)
    return (sample.with_feeds(shared) for sample in read_samples(paths, inputs, outputs))
