import os
import sys

# Two workers share two cores, where spinning threads only get in each other's way.
os.environ["OMP_NUM_THREADS"] = os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = "1"

import numpy as np
import pytest

from dntest.core import file_memo
from example.prepare import bundled_digits
from tests import reviews
from tests.support import Digits, Sandbox

os.environ |= {"DNTEST_DETAILS": "1", "CI": "true", "DVC_NO_ANALYTICS": "1", "GIT_CONFIG_GLOBAL": os.devnull}
for role in ("AUTHOR", "COMMITTER"):
    os.environ |= {f"GIT_{role}_NAME": "dntest tests", f"GIT_{role}_EMAIL": "tests@example.invalid"}


@pytest.fixture(scope="session")
def splits():
    """Real MNIST digits, with the classes in turns so that any first few are balanced."""

    def mixed(x, y):
        order = np.arange(len(y)).reshape(10, -1).T.ravel()
        return Digits(x[order].astype(np.uint8), y[order])

    return [mixed(*split) for split in bundled_digits()]


@pytest.fixture(scope="session")
def train(splits):
    return splits[0]


@pytest.fixture(scope="session")
def test(splits):
    return splits[1]


@pytest.fixture(scope="session")
def keras():
    from dntest.models.tensorflow import start_tensorflow

    start_tensorflow()
    import keras

    return keras


@pytest.fixture(scope="session")
def lenet_file(keras, train, tmp_path_factory):
    from example import train as example

    path = tmp_path_factory.mktemp("models") / "lenet.keras"
    example.train(*train, seed=0, epochs=3, batch_size=64, learning_rate=0.004, shift=0).save(path)
    return path


@pytest.fixture
def lenet(keras, lenet_file):
    return keras.models.load_model(lenet_file, compile=False)


@pytest.fixture(scope="session")
def reader_file(keras, tmp_path_factory):
    reviews.reader(keras).save(path := tmp_path_factory.mktemp("models") / "reader.keras")
    return path


@pytest.fixture
def sandbox(train, test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path.parent / "dvc-site"))
    monkeypatch.setattr(file_memo, "user_cache_path", lambda name: tmp_path.parent / "memos")
    yield Sandbox(train.first(600), test.first(200))
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
