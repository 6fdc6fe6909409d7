"""Time dntest beside each peer, in one process: a warm-up of each side, and then five runs in turns."""

import io
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import typer

from benchmarks.frameworks import keras
from benchmarks.projects import ROOT, lenet
from benchmarks.speed.races import RACES, Track
from example.prepare import load

RUNS = 5
PAUSE = 0.5
"""Before each run, in seconds. The threads of the side that has just run spin for a while, and would slow the other."""
CIFAR_PIXELS = {"mean": [125.307, 122.95, 113.865], "std": [62.9932, 62.0887, 66.7048]}


def timed(function):
    time.sleep(PAUSE)
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def row(name, race):
    agreement = race.compare(race.ours(), [peer() for peer in race.theirs][-1])
    peer = race.theirs[0]
    if len(race.theirs) > 1:
        peer = min(race.theirs, key=lambda one: min(timed(one)[1] for _ in range(2)))
    ours, theirs = np.array([(timed(race.ours)[1], race.scale * timed(peer)[1]) for _ in range(RUNS)]).T
    rates, ratios = (f"{race.count / np.median(one):,.0f}" for one in (ours, theirs)), np.sort(theirs / ours)
    ratio = f"{np.median(ratios):.2f} [{ratios[0]:.2f}, {ratios[-1]:.2f}]"
    return f"| {' | '.join([name, f'{race.count:,}', *rates, ratio, agreement])} |"


def lenet_track(mnist):
    train, test = load("mnist", mnist)
    if not (file := ROOT / "build/speed/lenet.keras").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        lenet(train, seed=0).save(file)
    return Track(keras.models.load_model(file, compile=False), "0-1", train, test)


def resnet_track(file, cifar):
    data = np.load(cifar)
    splits = ((data[f"x_{split}"], data[f"y_{split}"]) for split in ("train", "test"))
    return Track(keras.models.load_model(file, compile=False), CIFAR_PIXELS, *splits, slowness=16)


def main(mnist: str = "", resnet: Path | None = None, cifar: Path | None = None, race: list[str] = [*RACES]):  # noqa: B006
    """On a LeNet-5, with MNIST as a path as in params.yaml; or on the model RESNET, with the Keras .npz file CIFAR."""
    track = resnet_track(resnet, cifar) if resnet else lenet_track(mnist)
    print("| Work | Inputs | Ours, a second | Theirs | Ratio [range] | Results: ours; theirs |")
    for name in race:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # The peers' progress bars.
            line = row(name, RACES[name](track))
        print(line, flush=True)


if __name__ == "__main__":
    typer.run(main)
