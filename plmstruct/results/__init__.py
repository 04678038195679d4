"""Results, summaries, plots and exports."""
