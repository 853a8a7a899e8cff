import numpy as np
import pytest
import scipy.stats
from PIL import Image
from step_support import IMAGE, SURPRISE, assert_close, augmented


@pytest.mark.parametrize("power", [0.5, 2.2])
def test_gamma_matches_pillow(power):
    expected = Image.fromarray(IMAGE).point(lambda level: round(255 * (level / 255) ** power))
    np.testing.assert_array_equal(augmented("gamma", gamma=power), expected, strict=True)
    assert_close(augmented("gamma", before="@augment.rescale()", gamma=power), (IMAGE / 255) ** power, atol=1e-6)


def test_gaussian_noise_matches_scipy():
    noise = augmented("gaussian_noise", sigma=0.3, clip=False) - IMAGE
    assert scipy.stats.kstest(noise.ravel() / (0.3 * 255), scipy.stats.norm.cdf).pvalue > SURPRISE
    assert abs(np.corrcoef(noise[..., 0].ravel(), noise[..., 1].ravel())[0, 1]) < 0.2
    assert_close(augmented("gaussian_noise", sigma=0.3), np.clip(IMAGE + noise, 0, 255), atol=1e-4)
