"""Scoring results, and comparing methods over a dataset."""
