"""The options that every build of onnxruntime takes, the one for the web included."""

from typing import Any

from interchange.errors import BackendError, suggestion

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_CONFIG_PREFIXES = ("session.", "optimization.", "mlas.", "ep.")


def take_session_options(options: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """Removes the level of optimisation and the configuration entries from a session's options."""
    level = str(options.pop("optimization", "all"))
    if level not in LEVELS:
        raise BackendError(f"There is no optimization level {level!r}. {suggestion(level, LEVELS)}")
    keys = [key for key in options if key.startswith(_CONFIG_PREFIXES)]
    return level, {key: as_text(options.pop(key)) for key in keys}


def as_text(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)
