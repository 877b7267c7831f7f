"""Verifies a model's gradients against float64 finite differences."""

from executor.gradient_check.report import GradientReport, check_gradients

__all__ = ["GradientReport", "check_gradients"]
