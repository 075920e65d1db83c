"""A few numerical routines, for rigrun to build and test."""

import numpy as np


def softmax(logits):
    shifted = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
    return shifted / shifted.sum(axis=-1, keepdims=True)


def standardise(samples):
    return (samples - samples.mean(axis=0)) / samples.std(axis=0)


def fit_line(x, y):
    """The slope and intercept of the least-squares line."""
    design = np.column_stack([x, np.ones_like(x)])
    slope, intercept = np.linalg.lstsq(design, y, rcond=None)[0]
    return slope, intercept
