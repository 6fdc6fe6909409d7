"""Time and peak memory of the slice search, with 384 features for each case at hand, and a fault in 0.2% of them."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import typer

from benchmarks.projects import ENVIRONMENT, call, inside

SPEC = """
version: 1
model: {path: new.npy, load: "nets:load", pixels: 0-1}
baseline: {path: old.npy}
data: {test: test.npz, metadata: [camera, hour]}
slices: {columns: {method: column}, looks: {method: properties}, similar: {method: "nets:Pixels"}}
gates: {anywhere: {slices: [columns, looks, similar], max_drop: 0.02}}
"""
NETS = """
import numpy as np

from dntest.methods.slicers.embedding import Embedding, stored


def load(path):
    weights = np.load(path)
    return lambda batch: (batch.reshape(len(batch), -1) - 0.5) @ weights


class Pixels(Embedding):
    method: str

    def measure(self, inputs, context):
        return stored(inputs.reshape(len(inputs), -1) - 0.5)
"""
# In a small process, since a child starts with the peak of its parent.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "dntest", "step", "spec.yaml", "compare"], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
CLUSTERS, CLASSES, FEATURES = 500, 20, 384


def write_project(count):
    """Each input lies near one of 500 centres. The new model has not learnt the first."""
    random = np.random.default_rng(0)
    centres, cluster = random.normal(size=(CLUSTERS, FEATURES)), random.integers(CLUSTERS, size=count)
    centres += 0.3 * random.normal(size=(CLASSES, FEATURES))[np.arange(CLUSTERS) % CLASSES]
    x = np.empty((count, FEATURES), np.uint8)
    for rows in np.array_split(np.arange(count), 100):
        x[rows] = (128 + 20 * (centres[cluster[rows]] + random.standard_normal((len(rows), FEATURES)))).clip(0, 255)
    metadata = {"camera": random.integers(5, size=count), "hour": random.integers(24, size=count)}
    np.savez("test.npz", x=x.reshape(count, 16, 24), y=cluster % CLASSES, **metadata)
    for name, first in (("old", 0), ("new", 1)):
        targets = np.eye(CLASSES)[(np.arange(CLUSTERS) + first * (np.arange(CLUSTERS) == 0)) % CLASSES]
        weights = np.linalg.solve(centres.T @ centres + 100 * np.eye(FEATURES), centres.T @ targets)
        np.save(name, (100 * weights + random.normal(0, 0.02, weights.shape)).astype(np.float32))
    Path("spec.yaml").write_text(SPEC)
    Path("nets.py").write_text(NETS)


def main(cases: list[int] = [10_000, 1_000_000]):  # noqa: B006
    for count in cases:
        with inside(f"slices/speed-{count}"):
            if not Path("spec.yaml").exists():
                write_project(count)
            call("dntest", "sync", "spec.yaml")
            call("dntest", "step", "spec.yaml", "compare")
            for searched in Path().glob("results/spec/stages/compare/slice.*"):  # So that only the search is repeated.
                shutil.rmtree(searched)
            started = time.perf_counter()
            peak = int(subprocess.check_output([sys.executable, "-c", PEAK], env=ENVIRONMENT)) / 1024
            seconds = time.perf_counter() - started
            found = json.loads(next(Path().glob("results/spec/stages/compare/slice.*/searches.json")).read_bytes())[
                "views"
            ]["as labelled"]
            sizes = [one["size"] for one in found["anywhere"]["slices"] if one["confirmed"]]
            searched = sum(found["anywhere"]["searched"].values())
            print(
                f"{count:,} cases: {seconds:.1f} s, {peak:,.0f} MB, {searched:,} slices, confirmed: {sizes}", flush=True
            )


if __name__ == "__main__":
    typer.run(main)
