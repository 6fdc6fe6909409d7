import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.verdicts.projects import put


@pytest.fixture
def project(sandbox):
    """Sixty noisy photographs of three sizes. The class is the brightest channel."""
    shutil.copy(Path(__file__).with_name("colours.py"), ".")
    random = np.random.default_rng(0)
    for number in range(60):
        size = [(48, 64), (64, 48), (40, 40)][number // 3 % 3]
        image = random.normal(100, 30, (*size, 3)) + 12 * np.eye(3)[number % 3]
        put(f"test/{'abc'[number % 3]}/{number:02}.png", image.clip(0, 255).astype(np.uint8))
    return sandbox
