from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal_calibration.int8.ranges import Histogram, scale_for, snap
from foveal_calibration.options import Method

VALUES = np.random.default_rng(0).laplace(size=400_000).astype(np.float32)


def histogram_of(*parts):
    histogram = Histogram()
    for part in parts:
        histogram.add(np.asarray(part, np.float32))
    return histogram


def test_max_is_exact_and_percentile_is_within_a_bin():
    histogram = histogram_of(VALUES)
    assert histogram.limit("max") == np.abs(VALUES).max()
    assert histogram.limit("percentile") == pytest.approx(np.percentile(np.abs(VALUES), 99.999), rel=0.02)


def test_mse_finds_the_limit_that_trying_them_all_does():
    def error(limit):
        return np.square(snap(VALUES, np.float32(limit / 127)) - VALUES).mean()

    assert error(histogram_of(VALUES).limit("mse")) < 1.02 * min(map(error, np.linspace(4, 16, 60)))


@pytest.mark.parametrize("method", ["percentile", "entropy"])
def test_an_outlier_is_clipped_and_the_bulk_is_not(method):
    assert 6 < histogram_of(VALUES, [70]).limit(method) < 16


@pytest.mark.parametrize("method", get_args(Method))
def test_streaming_in_any_order_equals_one_batch(method):
    small, large = VALUES[:1000] / 1000, VALUES[1000:2000] * 50
    limits = {
        histogram_of(*parts).limit(method) for parts in ([small, large], [large, small], [[*small, *large]])
    }
    assert len(limits) == 1


@pytest.mark.parametrize("method", get_args(Method))
@pytest.mark.parametrize("value", [0, 1e-30, 1, -6, 3e6])
def test_a_constant_tensor_survives(method, value):
    scale = scale_for(histogram_of([value] * 10).limit(method))
    assert snap(np.float32(value), scale) == pytest.approx(value, rel=0.01, abs=1e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_noticed(value):
    assert histogram_of([1]).is_finite
    assert not histogram_of([1, value]).is_finite


@given(st.floats(0, 2**22, width=32))
def test_a_scale_covers_its_limit_and_fits_fp16(limit):
    scale = scale_for(limit)
    assert 0 < scale == scale.astype(np.float16)
    assert scale >= np.float32(limit) / 127
