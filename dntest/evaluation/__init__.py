"""Metrics, intervals and gates, in plain NumPy and pandas."""
