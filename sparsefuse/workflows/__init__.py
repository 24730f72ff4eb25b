"""Whole jobs on files, and the one rule for replacing outputs."""
