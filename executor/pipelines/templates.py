"""Writes a conversation as the text that a chat model was trained on."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from executor.pipelines.folder import Folder
from executor.pipelines.text import special_tokens
from interchange.errors import FileError, InputError
from interchange.extras import require

Messages = Sequence[Mapping[str, Any]]

# This tag marks the assistant's turns for training, and writes nothing.
_GENERATION = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


def render_chat(folder: Folder, messages: Messages) -> str:
    """The conversation, up to where the assistant's next turn begins."""
    if not all(isinstance(m, Mapping) and isinstance(m.get("role"), str) for m in messages):
        raise InputError("Each message is a dict such as {'role': 'user', 'content': 'Hello'}.")
    source, template = _template(folder)
    require("jinja2", "text")
    try:
        text: str = _compiled(template).render(
            special_tokens(folder), messages=messages, add_generation_prompt=True, tools=None
        )
    except InputError:
        raise
    except Exception as error:  # A template is a program, and may fail in any way.
        raise FileError(f"The chat template in {folder.path(source)} failed: {error}.") from None
    return text


def _template(folder: Folder) -> tuple[str, str]:
    if "chat_template.jinja" in folder.documents:
        return "chat_template.jinja", folder.documents["chat_template.jinja"]
    for source in ("chat_template.json", "tokenizer_config.json"):
        found = folder.config(source).get("chat_template")
        if isinstance(found, list):
            named = (entry for entry in found if isinstance(entry, dict))
            found = next((e.get("template") for e in named if e.get("name") == "default"), None)
        if isinstance(found, str):
            return source, found
    raise FileError(
        f"A chat needs a template, and there is none in {folder.path('chat_template.jinja')} or "
        "tokenizer_config.json. If this is no chat model, give it a plain text."
    )


@lru_cache(maxsize=4)
def _compiled(template: str) -> Any:
    environment = require("jinja2.sandbox", "text").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # Jinja's own would escape for HTML.
    environment.filters["tojson"] = lambda x, **style: json.dumps(
        x, **{"ensure_ascii": False} | style
    )
    environment.globals.update(
        raise_exception=_refuse, strftime_now=lambda layout: datetime.now().strftime(layout)
    )
    plain = _GENERATION.sub(lambda m: m[1] + ("endif" if m[2] else "if true") + m[3], template)
    return environment.from_string(plain)


def _refuse(message: str) -> NoReturn:
    raise InputError(f"The chat template refuses these messages: {message}")
