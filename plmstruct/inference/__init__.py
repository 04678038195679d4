"""Stage 2: slopes, average effects and their covariance."""
