"""`corruption` beside `imagecorruptions`: a model's accuracy under each kind, and the CPU time for each image.

The model is timm's MobileNetV3-Small, and the photographs are read from the folder that `DNTEST_REFERENCE_DATA` names.
Each photograph gets every kind once, and the severities take turns.
"""

import io
import os
import time
from pathlib import Path
from zipfile import ZipFile

import cv2
import imagecorruptions
import numpy as np
import pandas as pd
import timm
import torch
import typer
from PIL import Image
from threadpoolctl import threadpool_limits

from dntest.core.seeding import rng_for
from dntest.data.images import ImageModality
from dntest.methods.generators.corruptions.corruption import KINDS, corrupt

FORM = ImageModality(shape=(224, 224, 3))


def photographs(file, rows):
    with ZipFile(file) as archive:
        table = pd.read_csv(io.BytesIO(archive.read("labels.csv")))[rows]
        opened = (Image.open(archive.open(name)).convert("RGB") for name in table["file"])
        images = [np.asarray(one.resize((256, 256), Image.BICUBIC))[16:-16, 16:-16] for one in opened]
    return np.array(images), table["label"].to_numpy()


def ours(images, kind, severity):
    """One image at a time, and from bytes to bytes, as the peer works."""
    made = (corrupt(FORM.unpack(image), kind, severity, rng_for(severity, row)) for row, image in enumerate(images))
    return np.array([FORM.pack(FORM.settle(case)) for case in made])


def theirs(images, kind, severity):
    return np.array([imagecorruptions.corrupt(image, severity, kind) for image in images])


def classifier():
    net = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    mean, std = (255 * torch.tensor(net.pretrained_cfg[key]) for key in ("mean", "std"))

    @torch.inference_mode()
    def predict(images):
        batches = torch.tensor(images).split(16)
        return torch.cat([net(((one - mean) / std).permute(0, 3, 1, 2)).argmax(dim=1) for one in batches]).numpy()

    return predict


def trials(predict, images, labels, kind):
    """Yield a table for each side and severity, with a row for each photograph."""
    for side in (ours, theirs):
        side(images[:2], kind, 1)  # A warm-up, in which the peer compiles its loop.
        for severity in range(1, 6):
            rows, started = np.arange(severity - 1, len(images), 5), time.process_time()
            cases = side(images[rows], kind, severity)
            milliseconds = 1000 * (time.process_time() - started) / len(rows)
            found = {"right": predict(cases) == labels[rows], "milliseconds": milliseconds, "row": rows}
            yield pd.DataFrame({"side": side.__name__, "kind": kind, "severity": severity, **found})


def row(name, table):
    mean = table.groupby("side")[["right", "milliseconds"]].mean()
    paired = table.groupby(["row", "side"])["right"].mean().unstack()
    gaps, (our_time, their_time) = 100 * (paired["ours"] - paired["theirs"]), mean["milliseconds"]
    cells = [name, *(f"{one:.1%}" for one in mean["right"]), f"{gaps.mean():+.1f} ± {1.96 * gaps.sem():.1f}"]
    return f"| {' | '.join(cells)} | {our_time:.1f} | {their_time:.1f} | {their_time / our_time:.1f} |"


def main(count: int = 500, first: int = 0, kind: list[str] = [*KINDS]):  # noqa: B006
    """Corrupt COUNT photographs, from row FIRST on."""
    if "DNTEST_REFERENCE_DATA" not in os.environ:
        return print("The corruptions are skipped: DNTEST_REFERENCE_DATA is not set.")
    images, labels = photographs(Path(os.environ["DNTEST_REFERENCE_DATA"], "photos.zip"), slice(first, first + count))
    np.random.seed(0)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    predict, tables = classifier(), []
    print(f"Clean accuracy: {(predict(images) == labels).mean():.1%}")
    print("| Kind | Accuracy: ours | Theirs | Difference, 95% | Milliseconds: ours | Theirs | Ratio |")
    with threadpool_limits(1):
        for name in kind:
            tables.append(pd.concat(trials(predict, images, labels, name)))
            print(row(name, tables[-1]), flush=True)
    every = pd.concat(tables)
    print(
        *(row(f"Severity {number}", table) for number, table in every.groupby("severity")), row("All", every), sep="\n"
    )
    cells = every.groupby(["kind", "severity", "side"])["right"].mean().unstack()
    return print(f"Correlation over kinds and severities: {cells['ours'].corr(cells['theirs']):.3f}")


if __name__ == "__main__":
    typer.run(main)
