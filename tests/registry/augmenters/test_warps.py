import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from step_support import IMAGE, assert_close, augmented


def test_flip_matches_numpy():
    assert_close(augmented("flip", probability=1), IMAGE[:, ::-1])
    assert_close(augmented("flip", probability=1, vertical=True), IMAGE[::-1])
    assert_close(augmented("flip", probability=0), IMAGE)


def test_rotate_matches_scipy():
    expected = ndimage.rotate(IMAGE, 25, reshape=False, order=0, mode="grid-constant", cval=9)
    assert_close(augmented("rotate", degrees=25, fill=9), expected)


def test_shear_x_matches_scipy():
    expected = ndimage.affine_transform(IMAGE, [[1, 0, 0], [0.23, 1, 0], [0, 0, 1]], order=0, mode="grid-constant")
    assert_close(augmented("shear_x", shear=0.23, fill=0), expected)


def test_shear_y_matches_scipy():
    expected = ndimage.affine_transform(IMAGE, [[1, -0.23, 0], [0, 1, 0], [0, 0, 1]], order=0, mode="reflect")
    assert_close(augmented("shear_y", shear=-0.23, fill="mirror"), expected)


def test_translate_x_matches_numpy():
    expected = np.pad(IMAGE[:, 3:], [(0, 0), (0, 3), (0, 0)], constant_values=128)
    assert_close(augmented("translate_x", pixels=3), expected)


def test_translate_y_matches_numpy():
    expected = np.pad(IMAGE[:-3], [(3, 0), (0, 0), (0, 0)], "symmetric")
    assert_close(augmented("translate_y", pixels=-3, fill="mirror"), expected)


METHODS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


def by_pillow(kind, coefficients, method):
    return Image.fromarray(IMAGE).transform((28, 20), kind, coefficients, METHODS[method], fillcolor=(1, 2, 3))


@pytest.mark.parametrize("method", METHODS)
def test_affine_matches_pillow(method):
    cos, sin, x, y = np.cos(np.radians(21)), np.sin(np.radians(21)), *np.tan(np.radians([9, -4]))
    forward = 1.2 * np.array([[cos, -sin], [sin, cos]]) @ [[1, 0], [-y, 1]] @ [[1, -x], [0, 1]]
    back = np.linalg.inv(forward)
    matrix = np.column_stack([back, [14, 10] - back @ [14 + 7, 10 - 2]])
    amounts = {"degrees": 21, "scale": 1.2, "shear_x": 9, "shear_y": -4, "translate_x": 0.25, "translate_y": -0.1}
    found = augmented("affine", **amounts, fill=(1, 2, 3), method=method)
    assert_close(found, by_pillow(Image.Transform.AFFINE, matrix.ravel(), method), atol=int(method != "nearest"))


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_perspective_matches_pillow(method, pin):
    pin(inwards=[[1, 2], [5, 0], [3, 4], [2, 1]], apply=True)
    starts, ends = [(0, 0), (27, 0), (27, 19), (0, 19)], [(1, 2), (22, 0), (24, 15), (2, 18)]
    rows = [
        row
        for (u, v), (x, y) in zip(starts, ends, strict=True)
        for row in ([x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y])
    ]
    expected = by_pillow(Image.Transform.PERSPECTIVE, np.linalg.solve(rows, np.ravel(starts)), method)
    assert_close(augmented("perspective", fill=(1, 2, 3), method=method), expected, atol=1)


@pytest.mark.parametrize("turns", range(4))
def test_quarter_turn_matches_numpy(turns):
    np.testing.assert_array_equal(augmented("quarter_turn", turns=turns), np.rot90(IMAGE, turns))
