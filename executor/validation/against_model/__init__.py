"""Judges a second model against the first. `check` leads."""
