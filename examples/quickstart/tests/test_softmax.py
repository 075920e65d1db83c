import numpy as np
from tinystats import softmax


def test_equal_logits_are_equally_likely():
    np.testing.assert_allclose(softmax(np.zeros(4)), 0.25)


def test_large_logits_do_not_overflow():
    np.testing.assert_allclose(softmax(np.array([1000.0, 0.0])), [1, 0], atol=1e-12)
