"""Least squares on products of per-variable basis functions, shared by both stages."""
