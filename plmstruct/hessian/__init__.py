"""The He-Wang estimator: its objective, solver and penalty path."""
