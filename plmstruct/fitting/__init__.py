"""Penalised least squares: Gram matrices, absorbed effects and REML."""
