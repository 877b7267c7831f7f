"""Keeps a model's names from acting on the terminal or page that shows them."""


def inert(text: str) -> str:
    """Text with its control and invisible characters spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
