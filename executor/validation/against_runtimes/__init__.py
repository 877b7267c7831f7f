"""Checks backends on one model. `check` leads."""
