import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2c_edge.quantize.rescales import Unrepresentable, gains_for, proven_rescale, rescale_for


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-30, 512), min_size=1, max_size=4))
def test_multipliers_have_16_bits_and_the_largest_shift_that_fits(factors):
    rescale = rescale_for(factors)
    multipliers = rescale.multipliers.tolist()
    assert max(multipliers) < 2**31 and (rescale.shift == 33 or max(multipliers) >= 2**30)
    for factor, multiplier in zip(factors, multipliers, strict=True):
        assert len(f"{multiplier:b}".rstrip("0")) <= 16
        assert abs(multiplier - factor * 2**rescale.shift) <= 0.5 + multiplier * 2**-16


@pytest.mark.parametrize(("factor", "shift"), [(0.2499, 33), (0.25 - 1e-9, 32), (0.25, 32), (1.0, 30), (1e30, 21)])
def test_shift(factor, shift):
    assert rescale_for(factor).shift == shift


def test_a_multiplier_too_coarse_for_its_sums_is_refused():
    with pytest.raises(Unrepresentable, match="too far apart"):
        proven_rescale(np.array([256, 2**-26]), 2**30)


@pytest.mark.parametrize(
    ("factors", "gains", "shift"),
    [
        ((0.5, -0.25), (16384, -8192), 15),
        ((2**-10, 2**-11), (4096, 2048), 22),
        ((1024, 1), (16384, 16), 4),
        ((1024, 1 / 3), (524288, 171), 9),
    ],
)
def test_gains_pass_int16_only_for_precision(factors, gains, shift):
    found, rescale = gains_for(*factors)
    assert (found, rescale.shift, rescale.multipliers) == (gains, shift, 1)
