"""The backends that run models, behind one small interface."""

__all__: list[str] = []
