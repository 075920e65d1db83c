"""CI for machine-learning code on your own GPUs."""

__version__ = "0.1.0"
