"""Inputs from files and literals, and results to files."""
