import numpy as np
from tinystats import fit_line


def test_recovers_an_exact_line():
    x = np.linspace(0, 1, 50)
    np.testing.assert_allclose(fit_line(x, 3 * x - 2), (3, -2))
