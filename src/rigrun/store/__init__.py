"""Run folders and artifacts."""
