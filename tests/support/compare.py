import numpy as np


def assert_same_detections(found, expected):
    """Equal in order, apart from the last digits that `exp` leaves."""
    assert found.class_ids.tolist() == expected.class_ids.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(found.boxes, expected.boxes, rtol=1e-4, atol=1e-2)
    assert (found.overflowed, found.truncated) == (expected.overflowed, expected.truncated)
