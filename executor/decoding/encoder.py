"""Runs an encoder, and hands its results to the inputs of a decoder."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from executor.decoding.stage import Stage, padded
from executor.feeds import describe_ports
from executor.ports import Port
from executor.session import Session
from interchange.builder.types import may_be_equal
from interchange.errors import ExecutionError, ModelError
from interchange.signatures import Polarity
from interchange.signatures.state import names_match
from interchange.tensors import Array


class Encoder:
    """An encoder, and which inputs of the `decoders` it fills."""

    def __init__(self, session: Session, *decoders: Session) -> None:
        self.session, self._convert = session, decoders[0].check_feeds.convert
        self._sources: dict[str, str] = {}
        self._masks: dict[str, Polarity] = {}
        self._ports = {port.name: port for decoder in decoders for port in decoder.inputs}
        outputs = {port.name: port for port in session.outputs}
        for decoder in decoders:
            for value in decoder.model.graph.inputs:
                name = value.name or ""
                meaning, is_encoded = decoder.signature[name], name.startswith("encoder_")
                alike = (v.name for v in session.model.graph.outputs if names_match(value, v))
                if is_encoded and meaning.polarity:
                    self._masks[name] = meaning.polarity
                elif meaning.source is None and (source := next(alike, None)):
                    self._sources[name] = source
                elif is_encoded:
                    self._sources[name] = session.outputs[0].name
        if not self._sources:
            raise ModelError("The decoder has no input for what the encoder gives.")
        for name, source in self._sources.items():
            _check_fit(outputs[source], self._ports[name])
        self.fills = {*self._sources, *self._masks}

    @cached_property
    def stage(self) -> Stage:
        return Stage(self.session, ())

    def of_tokens(self, prompts: Sequence[Sequence[int]]) -> dict[str, Array]:
        tokens, is_real = padded(prompts)
        try:
            return self(self.stage.feeds(tokens, is_real), is_real)
        except ExecutionError as error:
            raise ExecutionError(
                f"The encoder failed on {tokens.shape[1]} tokens. Check that the model takes so "
                f"many, and that the tokenizer is its own. {error}"
            ) from error

    def __call__(self, feeds: Mapping[str, Any], is_real: Array | None = None) -> dict[str, Array]:
        """The decoder's feeds. Without `is_real`, no position of the result is padding."""
        results = self.session.run(feeds, list(dict.fromkeys(self._sources.values())))
        values = {name: results[source] for name, source in self._sources.items()}
        if is_real is None:
            is_real = np.ones(next(iter(values.values())).shape[:2], bool)
        for name, polarity in self._masks.items():
            values[name] = polarity.mask(is_real).astype(self._ports[name].dtype)
        return {name: self._convert(self._ports[name], x) for name, x in values.items()}


def _check_fit(given: Port, taken: Port) -> None:
    if not may_be_equal(given.shape, taken.shape):
        raise ModelError(
            f"The encoder gives {describe_ports([given])}, but the decoder takes "
            f"{describe_ports([taken])}. The two files are not of one export."
        )
