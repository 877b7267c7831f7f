"""Checks a second model against the first. `check` leads."""
