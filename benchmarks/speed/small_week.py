"""A week with a small network under DVC, beside a plain script that scores both models.

The spec is the one that `init` writes. There are 2,000 test images, and each week adds 500 to 4,000 for training.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.projects import ROOT, inside, timed

SPEC = "specs/classifier.yaml"
NETS = """import numpy as np, pandas as pd, torch
from PIL import Image
from torch import nn

def load(path=None):
    pairs = [(3, 16), (16, 32), (32, 48), (48, 64)]
    layers = [one for a, b in pairs for one in (nn.Conv2d(a, b, 3, 1 + (a % 16 == 0), 1), nn.BatchNorm2d(b), nn.ReLU())]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 16, 10))
    if path:
        net.load_state_dict(torch.load(path, weights_only=True))
    return net.eval()

def read(path):
    table = pd.read_csv(path)
    images = np.stack([Image.open("data/" + file) for file in table["file"]])
    return torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.tensor(table["label"].to_numpy())
"""
SCRIPT = """import nets, torch
x, y = nets.read("data/test.csv")
with torch.inference_mode():
    for path in ("models/classifier.pt", "baselines/classifier.pt"):
        net = nets.load(path)
        print((torch.cat([net(batch) for batch in x.split(256)]).argmax(1) == y).float().mean())
"""
TRAIN = """import nets, torch
(x, y), net = nets.read("data/train.csv"), nets.load().train()
optimiser, batches = torch.optim.Adam(net.parameters()), [b for _ in range(2) for b in torch.randperm(len(x)).split(64)]
for step, rows in enumerate(batches):
    optimiser.param_groups[0]["lr"] = 0.003 * (1 - step / len(batches))
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
    optimiser.step()
torch.save(net.state_dict(), "models/classifier.pt")
"""


def write(split, count):
    with np.load(Path(os.environ["DNTEST_REFERENCE_DATA"], "cifar10.npz")) as arrays:
        images, labels = arrays[f"x_{split}"][:count], arrays[f"y_{split}"][:count].ravel()
    Path("data", split).mkdir(parents=True, exist_ok=True)
    files = [f"{split}/{row}.jpg" for row in range(count)]
    for file, image in zip(files, images, strict=True):
        if not (path := Path("data", file)).exists():
            Image.fromarray(image).save(path, quality=95)
    suppliers = np.array(["acme", "borealis", "cobalt"])[np.arange(count) % 3]
    pd.DataFrame({"file": files, "label": labels, "supplier": suppliers}).to_csv(f"data/{split}.csv", index=False)


def retrain(week):
    write("train", 4000 + 500 * week)
    timed("python train.py")


def measure():
    for name, text in {"nets.py": NETS, "score.py": SCRIPT, "train.py": TRAIN}.items():
        Path(name).write_text(text)
    Path("models").mkdir()
    write("test", 2000)
    retrain(0)
    data = "--test data/test.csv --train data/train.csv"
    yield "`dntest init`", timed(f"dntest init --model models/classifier.pt --set model.load=nets:load {data}")
    yield "The first run", timed(f"dntest run {SPEC}")
    for week, command in enumerate((f"dntest run {SPEC}", "dvc repro", f"dntest run {SPEC} --no-dvc"), start=1):
        timed(f"dntest promote {SPEC} --force")
        retrain(week)
        yield "The plain script", timed("python score.py")
        yield f"A week of `{command.replace(f' {SPEC}', '')}`", timed(command)
        yield "The same with nothing to do", timed(command)


def main():
    if "DNTEST_REFERENCE_DATA" not in os.environ:
        print("The small week is skipped: DNTEST_REFERENCE_DATA is not set.")
        return
    shutil.rmtree(ROOT / "build/small-week", ignore_errors=True)
    with inside("small-week"):
        times = pd.DataFrame([(name, *seconds) for name, seconds in measure()], columns=["work", "CPU", "wall"])
    script = times[times["work"] == "The plain script"][["CPU", "wall"]].median()
    print(times.join((times[["CPU", "wall"]] / script).add_suffix(" ratio")).round(1).to_string(index=False))


if __name__ == "__main__":
    main()
