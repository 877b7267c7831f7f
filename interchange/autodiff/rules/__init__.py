"""Gradient rules, one module for each family of operators. The registry imports them all."""
