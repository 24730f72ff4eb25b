"""Sparse coding and dictionary learning, on arrays."""
