"""How often dntest names the preprocessing that a retrain changed while the spec stayed as it was."""

import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from ruamel.yaml import YAML
from torch import nn

import dntest
from benchmarks.causes.weeks import CACHE, JUDGED

SEEDS, ROWS, EPOCHS, TEST_CASES = 3, 4000, 4, 1000
MEAN, STD = (torch.tensor(values)[:, None, None] for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
FAULTS = {
    "pixels in 0-255": (lambda x: 255 * x, "pixels"),
    "pixels from -1 to 1": (lambda x: 2 * x - 1, "pixels"),
    "ImageNet's scaling": (lambda x: (x - MEAN) / STD, "pixels"),
    "BGR": (lambda x: x.flip(1), "bgr"),
    "a larger input": (lambda x: nn.functional.interpolate(x, 48, mode="bilinear"), "size"),
    "another order of classes": (lambda x: x, "classes"),
}
"""What the training did to pixels in 0-1, and a word that the cause must hold."""
WORSE_RECIPE = "none: one short epoch"


def load(path=None):
    """Return a network that takes any size."""
    layers = [
        layer
        for inputs, width in ((3, 16), (16, 32), (32, 64))
        for layer in (nn.Conv2d(inputs, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU())
    ]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 10))
    if path:
        network.load_state_dict(torch.load(path, weights_only=True))
    return network


def coloured(images):
    return images.repeat(3 // images.shape[3], axis=3)


def trained(study, fault, seed):
    if not (file := (CACHE / study.name / f"fed with {fault} {seed}.pt").resolve()).exists():
        torch.manual_seed(seed)
        images, labels = (values[:ROWS] for values in study.splits[0])
        x, y = torch.tensor(coloured(images)).permute(0, 3, 1, 2) / 255, torch.tensor(labels)
        x, y = FAULTS[fault][0](x) if fault in FAULTS else x, torch.randperm(10)[y] if "classes" in fault else y
        batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(ROWS).split(50)]
        optimiser = torch.optim.Adam((network := load()).parameters(), fused=True)
        for step, rows in enumerate(batches := batches[:30] if fault == WORSE_RECIPE else batches):
            optimiser.param_groups[0]["lr"] = 5e-3 * (1 - step / len(batches))
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimiser.step()
        torch.save(network.state_dict(), file)
    return file


def trial(study, fault, seed):
    files = {"new.pt": trained(study, fault, 1 + seed), "old.pt": trained(study, "nothing", 0)}
    images, labels = (values[:TEST_CASES] for values in study.splits[1])
    spec = {
        "version": 1,
        "model": {"path": "new.pt", "load": f"{__spec__.name}:load", "pixels": "0-1"},
        "baseline": {"path": "old.pt"},
        "data": {"test": "test.npz"},
        "gates": {"clean": {"max_drop": 0.04}},
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        redirect_stdout(StringIO()) as log,
        redirect_stderr(log),
    ):
        for name, file in files.items():
            Path(name).symlink_to(file)
        np.savez("test.npz", x=coloured(images), y=labels)
        YAML().dump(spec, Path("spec.yaml"))
        result = dntest.run("spec.yaml", dvc=False)
    named = [cause.name for cause in result.causes if cause.confirmed]
    is_right = fault in FAULTS and any(FAULTS[fault][1] in name for name in named)
    print(study.name, fault, result.verdict, f"{result.gates['clean'].drop:.3f}", named, flush=True)
    return {
        "fault": fault,
        "stopped": result.verdict != "pass",
        "named": is_right,
        "other": bool(named) and not is_right,
    }


def main():
    planted = [(study, fault) for study in JUDGED[:2] for fault in (*FAULTS, WORSE_RECIPE)]
    planted = [(study, fault) for study, fault in planted if fault != "BGR" or study.splits[0][0].shape[3] == 3]
    trials = pd.DataFrame([trial(study, fault, seed) for study, fault in planted for seed in range(SEEDS)])
    print(trials.assign(trials=1).groupby("fault", sort=False).sum().to_string())


if __name__ == "__main__":
    main()
