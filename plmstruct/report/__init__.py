"""What users read: results, summaries and plots."""
