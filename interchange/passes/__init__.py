"""Rewrites of whole models."""
