"""Fusion methods. Each is a subclass of `_base.Method` with a line in `_table`."""
