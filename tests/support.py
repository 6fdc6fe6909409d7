"""What several test files share."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from ruamel.yaml import YAML

from dntest.cli import main
from dntest.data.images import ImageModality
from dntest.methods.context import Context
from dntest.methods.generators import runner
from dntest.models.config import ModelSettings
from dntest.models.loading import as_backend
from dntest.models.model import Model
from dntest.tasks import Classification
from dntest.testing import MethodHarness
from tests import forking

ROOT = Path(__file__).parent.parent
SPEC = "specs/check.yaml"
LINEAR = {"path": "linear.npy", "load": "toys:load_linear", "pixels": "0-1"}
DATA = {"train": "train.npz", "test": "test.npz"}


class Digits(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def first(self, count):
        return Digits(self.x[:count], self.y[:count])

    @property
    def pixels(self):
        return self.x[..., None].astype(np.float32) / 255


class Done(NamedTuple):
    code: int
    text: str

    @property
    def steps(self):
        """Those that ran, because the cache lacked their results."""
        return set(re.findall(r"^\[\d+/\d+\] (\S+) \(", self.text, re.MULTILINE))

    @property
    def stages(self):
        """Those that DVC ran, or took from its run cache."""
        found = re.findall(r"Running stage '([^']+)'|Stage '([^']+)' is cached", self.text)
        return {(ran or restored).rpartition(":")[2] for ran, restored in found}


class Sandbox:
    """A user's project in the current folder: digits, a linear model that needs no TensorFlow, and `toys.py`."""

    def __init__(self, train, test):
        np.savez("train.npz", **train._asdict())
        np.savez("test.npz", **test._asdict())
        np.save("linear.npy", fit_linear(train))
        shutil.copy(ROOT / "tests/toys.py", "toys.py")
        self.results = Path("results/check")

    def spec(self, path=SPEC, **sections):
        Path(path).parent.mkdir(exist_ok=True)
        content = {"version": 1, "model": LINEAR, "data": DATA} | sections
        YAML().dump(json.loads(json.dumps(content)), Path(path))

    def dntest(self, *arguments):
        """In this process, which saves importing everything again."""
        text = io.StringIO()
        with redirect_stdout(text), redirect_stderr(text), pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Done(stopped.value.code, text.getvalue())

    def run(self, expect=0, **sections):
        if sections:
            self.spec(**sections)
        done = self.dntest("run", SPEC, "--no-dvc")
        assert done.code in np.atleast_1d(expect), done.text
        return done

    def refusal(self, **sections):
        """The message of a run that cannot go on."""
        text = self.run(expect=2, **sections).text
        assert "unexpectedly" not in text, text
        assert not list(Path().rglob("*.draft"))
        return text

    def shell(self, *command, expect=0, **variables):
        return finished(self.start(*command, **variables), expect)

    def forked(self, *command, expect=0, **variables):
        """As `shell`, for `dntest` and `dvc`, but without the wait for imports. `expect=None` takes any exit code."""
        shell = forking.variables()
        return self.shell(shell["SHELL"], "-c", shlex.join(map(str, command)), expect=expect, **shell, **variables)

    def dvc(self, *arguments, **options):
        return self.forked("dvc", *arguments, **options)

    def start(self, *command, **variables):
        """In a process group of its own."""
        streams = {"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=environment(variables), start_new_session=True, **streams)

    def init_repository(self):
        self.shell("git", "init", "--quiet", "--initial-branch", "main")
        Path(".gitignore").write_text("__pycache__/\n")
        self.dvc("init", "--quiet")

    def commit(self, message="Work"):
        self.shell("git", "add", "--all")
        self.shell("git", "commit", "--quiet", "--allow-empty", "--message", message)

    def empty_cache(self):
        shutil.rmtree(self.results / "stages")

    def stored(self, step):
        """The folder of a step's latest result in the cache."""
        indexes = {
            index: json.loads(index.read_text())["results"] for index in self.results.glob("stages/*/index.json")
        }
        return next((index.with_name(found[step]) for index, found in indexes.items() if step in found), None)

    @property
    def metrics(self):
        return json.loads((self.results / "metrics.json").read_text())

    @property
    def verdict(self):
        return json.loads((self.results / "verdict.json").read_text())

    @property
    def cases(self):
        return pd.read_parquet(self.results / "cases.parquet")


def environment(variables):
    return os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])} | variables


def finished(process, expect=0):
    text = process.communicate()[0]
    assert expect in (process.returncode, None), text
    return Done(process.returncode, text)


def stalled(process):
    """Waits for `toys:Stalling`, and gives the id of the process in which it stalls."""
    while not (marks := list(Path().glob("stalled-*"))):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)
    return int(marks[0].name.partition("-")[2])


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def fit_linear(digits, ridge=10.0):
    x = digits.pixels.reshape(len(digits.y), -1).astype(np.float64)
    return 10 * np.linalg.solve(x.T @ x + ridge * np.eye(784), x.T @ np.eye(10)[digits.y]).astype(np.float32)


def mislabelled(digits):
    return Digits(digits.x, np.where(digits.y == 7, 1, digits.y))


def save_images(folder, digits, names=None, suffix=".png"):
    """As class folders. Returns the files."""
    files = [Path(folder, str(names[y] if names else y), f"{at:04}{suffix}") for at, y in enumerate(digits.y)]
    for file, image in zip(files, digits.x, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    return files


def as_model(network, inputs, task=None, eight_bit=True, **settings):
    """Takes a Keras model, which it edits, or a callable."""
    form = ImageModality(shape=inputs.shape[1:], eight_bit=eight_bit)
    described = ModelSettings.model_validate({"pixels": "0-1"} | settings)
    return Model(as_backend(network), described, form, inputs[:16], task or Classification())


def context_of(model, inputs, eight_bit=True):
    return Context(
        Classification(), ImageModality(shape=inputs.shape[1:], eight_bit=eight_bit), 0, declared_model=model
    )


def reference(name):
    if "DNTEST_REFERENCE_DATA" not in os.environ:
        pytest.skip("DNTEST_REFERENCE_DATA is not set")
    return Path(os.environ["DNTEST_REFERENCE_DATA"], name)


def fitted_context(method, inputs, labels, model, **options):
    return MethodHarness(method, inputs, labels, model, **options).fitted()


def batches_of(generator, inputs, labels, model, **options):
    """All that a run gets from a generator, which is more than its cases."""
    bench = MethodHarness(generator, inputs, labels, model, **options)
    return list(runner.generate(generator, bench.suite, bench.fitted()))
