"""Gram matrices, absorbed effects, REML and families."""
