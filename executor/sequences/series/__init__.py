"""Streams audio and other series through a model: read, resample, frame, step, write."""
