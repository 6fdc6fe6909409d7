"""A benchmark as a user's project, run through the real command."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np

from dntest.pipeline.dvc.commands import environment

ROOT = Path(__file__).resolve().parent.parent
PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
ENVIRONMENT = {"CI": "true", "DVC_NO_ANALYTICS": "1", **os.environ, "PATH": PATH}


def save(path, images, labels=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x=images, **({} if labels is None else {"y": labels}))


def place(file, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, path)


def call(program, *arguments):
    subprocess.run([sys.executable, "-m", program, *arguments], check=True, stdout=sys.stderr, env=ENVIRONMENT)


def timed(command):
    """Return the CPU seconds and the wall seconds of a command, whatever its verdict."""
    before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    done = subprocess.run(command, shell=True, env=environment() | {"CI": "true"}, capture_output=True, text=True)
    assert done.returncode == 0 or "Report: " in done.stdout, done.stdout + done.stderr
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.perf_counter() - started


@contextmanager
def inside(name):
    """A repository of its own under build/, or dntest would take the checkout for the project."""
    (home := ROOT / "build" / name).mkdir(parents=True, exist_ok=True)
    with chdir(home):
        if not Path(".dvc").exists():
            subprocess.run(["git", "init", "--quiet"], check=True)
            call("dvc", "init", "--quiet")
        yield


def lenet(digits, seed, epochs=3, shift=0):
    from example.train import train

    return train(*digits, seed, epochs, batch_size=128, learning_rate=0.003, shift=shift)


def open_model(network, inputs, pixels="0-1"):
    """A Keras model or its file, as methods see it."""
    from dntest.data.images import ImageModality
    from dntest.models.config import ModelSettings
    from dntest.models.loading import as_backend, open_backend
    from dntest.models.model import Model
    from dntest.tasks import Classification

    settings = ModelSettings.model_validate({"pixels": pixels, "path": None if callable(network) else str(network)})
    opened = as_backend(network) if callable(network) else open_backend(settings)
    return Model(opened, settings, ImageModality(shape=inputs.shape[1:]), inputs[:16], Classification())


def run(spec, *options):
    """Returns the metrics."""
    call("dntest", "run", spec, *options)
    return json.loads(Path("results", Path(spec).stem, "metrics.json").read_text())
