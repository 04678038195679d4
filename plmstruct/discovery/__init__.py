"""Stage 1: which variables are nonlinear, and which interact."""
