import numpy as np
from tinystats import standardise


def test_columns_get_zero_mean_and_unit_spread():
    result = standardise(np.random.default_rng(0).normal(5, 3, size=(1000, 4)))
    np.testing.assert_allclose(result.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(result.std(axis=0), 1)
