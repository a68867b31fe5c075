"""What every family must do, on its tiny configs with random weights."""

import torch


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
