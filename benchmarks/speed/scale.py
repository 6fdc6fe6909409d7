"""Time and peak memory of a run, with some inputs and with ten times as many."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import typer

from benchmarks.projects import ENVIRONMENT, ROOT, inside, lenet, save
from example.prepare import bundled_digits

SPEC = """
version: 1
model: {{path: {model}, pixels: 0-1}}
data: {{test: {data}}}
generators:
  turned: {{method: rotation, count: {count}}}
  shifted: {{method: translation, count: {count}}}
  attacked: {{method: fgsm, count: {count}}}
prioritizers: {{gini: {{method: deepgini}}}}
explainers: {{where: {{method: gradcam}}}}
gates: {{clean: {{min: 0.9}}, turning: {{suite: turned, metric: robustness, min: 0.8}}}}
"""
# In a small process, since a child starts with the peak of its parent.
PEAK = """
import pathlib, resource, subprocess, sys
subprocess.run([sys.executable, "-m", "dntest", "run", "spec.yaml", "--no-dvc"], check=True)
pathlib.Path("peak").write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""
HOME = ROOT / "build/scale"


def varied(count):
    """The bundled test digits over and over, each time with other faint noise."""
    (images, labels), random = bundled_digits()[1], np.random.default_rng(0)
    rows = np.arange(count) % len(labels)
    return images.astype(np.uint8)[rows] ^ random.integers(4, size=(count, 28, 28), dtype=np.uint8), labels[rows]


def arrays(cases):
    """A quarter of the cases are test inputs."""
    save("test.npz", *varied(cases // 4))
    return {"model": "small.keras", "data": "test.npz", "count": cases // 4}


def jpegs(files):
    """Each generator takes a twentieth of the files."""
    for at, (image, label) in enumerate(zip(*varied(files), strict=True)):
        Path(f"test/{label}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"test/{label}/{at}.jpg", cv2.cvtColor(cv2.resize(image, (224, 224)), cv2.COLOR_GRAY2BGR))
    return {"model": "large.keras", "data": "test", "count": files // 20}


def models():
    """A LeNet-5, and the same behind layers that shrink a colour picture of 224 x 224."""
    from dntest.models.tensorflow import start_tensorflow

    start_tensorflow()
    import keras

    small, grey = lenet(bundled_digits()[0], seed=0, epochs=10), keras.initializers.Constant(1 / 3)
    shrink = [
        keras.Input((224, 224, 3)),
        keras.layers.AveragePooling2D(8),
        keras.layers.Conv2D(1, 1, kernel_initializer=grey),
    ]
    small.save(HOME / "small.keras")
    keras.Sequential([*shrink, small]).save(HOME / "large.keras")


def measured(prepare, size):
    """A run's seconds, and the most megabytes that were resident, mapped files included."""
    shutil.rmtree(HOME / (name := f"{prepare.__name__}-{size}"), ignore_errors=True)
    with inside(f"scale/{name}"):
        settings = prepare(size)
        shutil.copy(HOME / settings["model"], ".")
        Path("spec.yaml").write_text(SPEC.format(**settings))
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", PEAK], check=True, stdout=sys.stderr, env=ENVIRONMENT)
        return pd.Series({"s": time.perf_counter() - started, "MB": int(Path("peak").read_text()) / 1024})


KINDS = {"jpegs": (jpegs, 2000), "arrays": (arrays, 50_000)}


def main(kind: list[str] = [*KINDS]):  # noqa: B006
    HOME.mkdir(parents=True, exist_ok=True)
    if not (HOME / "large.keras").exists():
        models()
    for name in kind:
        prepare, size = KINDS[name]
        few, many = measured(prepare, size), measured(prepare, 10 * size)
        table = pd.concat({f"{size:,}": few, f"{10 * size:,}": many, "growth": many / few}, axis=1)
        print(f"{name}\n{table.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    typer.run(main)
