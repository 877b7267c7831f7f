"""HTML in which text stays text: every string is escaped unless it is `Markup` already."""

from html import escape

from interchange.plain_text import inert

_VOID = ("input", "meta")


class Markup(str):
    __slots__ = ()


def tag(element: str, /, *children: str, **attributes: str | float | bool | None) -> Markup:
    """An element. `class_` and `data_value` stand for `class` and `data-value`."""
    written = "".join(
        f" {name.rstrip('_').replace('_', '-')}" + ("" if value is True else f'="{_text(value)}"')
        for name, value in attributes.items()
        if value is not None and value is not False
    )
    content = "".join(child if isinstance(child, Markup) else _text(child) for child in children)
    return Markup(f"<{element}{written}>" + ("" if element in _VOID else f"{content}</{element}>"))


def _text(value: str | float) -> str:
    return f"{value:.1f}" if isinstance(value, float) else escape(inert(str(value)))
