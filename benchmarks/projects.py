"""A benchmark as a user's project, run through the real command."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent


def save(path, images, labels=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x=images, **({} if labels is None else {"y": labels}))


def call(program, *arguments):
    environment = {"CI": "true", "DVC_NO_ANALYTICS": "1", **os.environ}
    subprocess.run([sys.executable, "-m", program, *arguments], check=True, stdout=sys.stderr, env=environment)


@contextmanager
def inside(name):
    """A repository of its own under build/, or dntest would take the checkout for the project."""
    (home := ROOT / "build" / name).mkdir(parents=True, exist_ok=True)
    with chdir(home):
        if not Path(".dvc").exists():
            subprocess.run(["git", "init", "--quiet"], check=True)
            call("dvc", "init", "--quiet")
        yield


def set_up_mnist_study(spec, digits, test, clothes):
    """The spec, its data and a LeNet-5, in the current folder. What is there already is not made again."""
    Path(spec).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / spec, spec)
    if not (model := Path("models/classifier.keras")).exists():
        save("data/train.npz", *digits)
        save("data/test.npz", *test)
        save("data/outliers.npz", clothes[:5000])
        model.parent.mkdir(exist_ok=True)
        lenet(digits, seed=0).save(model)


def lenet(digits, seed, epochs=3, shift=0):
    from example.train import train

    return train(*digits, seed, epochs, batch_size=128, learning_rate=0.003, shift=shift)


def run(spec, *options):
    """Returns the metrics."""
    call("dntest", "run", spec, *options)
    return json.loads(Path("results", Path(spec).stem, "metrics.json").read_text())
