"""Judges backends on one model. `check` leads."""
