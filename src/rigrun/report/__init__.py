"""Readers of a run's events: the terminal views and the summary."""
