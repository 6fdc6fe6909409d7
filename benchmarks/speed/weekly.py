"""What a weekly job on photographs costs: time, the size of its results, and what `dissent` loses by stopping early.

The photographs are read from the folder that `DNTEST_REFERENCE_DATA` names, and the models come from timm.
"""

import json
import os
import shutil
import time
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import timm
import torch
import typer
from PIL import Image

from benchmarks.projects import ROOT, call, inside, run, timed

RESNET, MOBILENET = "resnet18.a1_in1k", "mobilenetv3_small_100.lamb_in1k"
TRANSFORMS = {"turned": {"method": "rotation", "degrees": 15}, "noisy": {"method": "noise", "amount": 0.05}}


def photographs(count):
    """Write `photos/labels.csv` and its JPEGs. Beyond the 1,000 that there are, each is a random crop of one."""
    with ZipFile(Path(os.environ["DNTEST_REFERENCE_DATA"], "photos.zip")) as archive:
        archive.extractall("photos")
    table, random = pd.read_csv("photos/labels.csv"), np.random.default_rng(0)
    table = table.iloc[np.arange(count) % len(table)].reset_index(drop=True)
    for row in range(1000, count):
        left, top = random.integers(30, size=2)
        image = Image.open(Path("photos", table.at[row, "file"])).crop((left, top, left + 270, top + 270))
        table.at[row, "file"] = f"images/crop-{row}.jpg"
        image.resize((299, 299), Image.BICUBIC).save(Path("photos", table.at[row, "file"]), quality=85)
    table.to_csv("photos/labels.csv", index=False)
    return table


def save_model(name, folder, week=0):
    """Each week stands for a retrain: the last layer's weights are moved a little."""
    network = timm.create_model(name, pretrained=True).eval()
    weights = network.get_classifier().weight.data
    weights += 0.05 * bool(week) * weights.std() * torch.randn(weights.shape, generator=torch.manual_seed(week))
    Path(folder).mkdir(exist_ok=True)
    timm.models.save_for_hf(network, folder, safe_serialization=True)
    return network


def write_spec(**sections):
    data = {"test": "photos/labels.csv", "loader": "pillow", "checks": {"classes": "warn"}}
    Path("spec.yaml").write_text(json.dumps({"version": 1, "model": {"path": "model"}, "data": data} | sections))


def bare_seconds(network, images=256):
    """The CPU and wall seconds of one image's pass: on ready tensors, at the best batch size."""

    def seconds(size):
        network(batch := torch.rand(size, 3, 224, 224))
        started = np.array([time.process_time(), time.perf_counter()])
        for _ in range(images // size):
            network(batch)
        return ([time.process_time(), time.perf_counter()] - started) / images

    with torch.inference_mode():
        return min((seconds(size) for size in (8, 32)), key=lambda both: both[1])


def week(count):
    photographs(count)
    save_model(RESNET, "model")
    call("dntest", "init", "--model", "model", "--test", "photos/labels.csv")
    run(spec := "specs/model.yaml")
    call("dntest", "promote", spec)
    network = save_model(RESNET, "model", week=1)
    before, seconds = bare_seconds(network), np.array(timed(f"dntest run {spec}"))
    cases = sum(one["cases"] for one in json.loads(Path("results/model/metrics.json").read_text())["suites"].values())
    bare = cases * (before + bare_seconds(network)) / 2
    print(f"A week with {cases:,} cases:")
    table = {"dntest run": seconds, "one bare pass": bare, "ratio": seconds / bare}
    print(pd.DataFrame(table, index=["CPU", "wall"]).round(2).to_string(), flush=True)


def size():
    jpegs = sum(Path("photos", file).stat().st_size for file in photographs(1000)["file"])
    save_model(MOBILENET, "old")
    save_model(MOBILENET, "model", week=1)
    write_spec(baseline={"path": "old"}, generators=TRANSFORMS)
    run("spec.yaml", "--no-dvc")
    files = (file for file in Path("results").rglob("*") if file.is_file() and file.name != "report.html")
    results = sum(file.stat().st_size for file in files)
    print(f"{jpegs / 1e6:.1f} MB of JPEGs leave {results / 1e6:.1f} MB: {results / jpegs:.2f} times.", flush=True)


def dissent():
    photographs(1000)
    save_model(RESNET, "model")
    generators = {name: one | {"count": 400} for name, one in TRANSFORMS.items()}
    generators["attacked"] = {"method": "fgsm", "epsilon": "1/255", "count": 200}
    prioritizers = {"default": {"method": "dissent"}, "all_shifts": {"method": "dissent", "tolerance": 0}}
    write_spec(generators=generators, prioritizers=prioritizers | {"no_shift": {"method": "least_confidence"}})
    found = run("spec.yaml", "--no-dvc")["prioritizers"]
    apfd = pd.DataFrame({name: {pool: one["apfd"] for pool, one in pools.items()} for name, pools in found.items()})
    print(apfd.assign(difference=apfd["default"] - apfd["all_shifts"]).round(4).to_string(), flush=True)


def main(only: list[str] = ["size", "dissent", "week"], count: int = 5000):  # noqa: B006
    if "DNTEST_REFERENCE_DATA" not in os.environ:
        print("The weekly job is skipped: DNTEST_REFERENCE_DATA is not set.")
        return
    for name in only:
        shutil.rmtree(ROOT / "build/weekly" / name, ignore_errors=True)
        with inside(f"weekly/{name}"):
            {"size": size, "dissent": dissent, "week": lambda: week(count)}[name]()


if __name__ == "__main__":
    typer.run(main)
