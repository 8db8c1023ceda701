"""For tests of which only some cases are `slow`."""

import pytest


def slow(*values):
    """A case of `parametrize` that `make test` leaves to `make test-slow`. Another case must cover the feature."""
    return pytest.param(*values, marks=pytest.mark.slow)
