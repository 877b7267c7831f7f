"""A conversation that keeps its cache from turn to turn."""

from copy import copy
from typing import Any

from executor.pipelines.generation import generate
from executor.pipelines.pipeline import Pipeline, as_pipeline
from interchange.arguments import typechecked
from interchange.files.storage import PathLike


class Chat:
    """A conversation with a chat model. Each turn reads only the tokens that are new.

    Args:
        folder: An exported folder, or a pipeline. Many chats may share one.
        system: The system message, in place of the template's own.
    """

    @typechecked
    def __init__(self, folder: Pipeline | PathLike, system: str | None = None) -> None:
        self._pipeline = copy(as_pipeline(folder))
        self._pipeline.keeps_cache = True
        self.messages = [] if system is None else [{"role": "system", "content": system}]
        """The turns so far. They may be edited, and the cache is kept up to the first change."""

    @typechecked
    def say(self, text: str, **settings: Any) -> str:
        """The model's answer. The keywords are those of `generate`."""
        asked = {"role": "user", "content": text}
        answer: str = generate(self._pipeline, [*self.messages, asked], **settings)
        self.messages += [asked, {"role": "assistant", "content": answer}]
        return answer
