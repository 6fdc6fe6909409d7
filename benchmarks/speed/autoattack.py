"""`worst_case` beside standard AutoAttack and plain PGD: the robust accuracy that each leaves, and its CPU time.

All attack the same PyTorch module, on one thread. The robust models and the data are read from the folder that
`DNTEST_REFERENCE_DATA` names. The schedule of `worst_case` was tuned on test images from row 1,000 on.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import typer
from pyautoattack import AutoAttack
from threadpoolctl import threadpool_limits
from torch import nn

from dntest.data.images import ImageModality
from dntest.data.suite import Suite
from dntest.methods.context import Context
from dntest.methods.generators import GENERATORS, runner
from dntest.models.config import ModelSettings
from dntest.models.loading import as_backend
from dntest.models.model import Model
from dntest.tasks import Classification

CIFAR_MEAN, CIFAR_STD = (125.307, 122.95, 113.865), (62.9932, 62.0887, 66.7048)


class Contest(NamedTuple):
    data: str
    weights: str | None
    """The file of a robust model. Without one, the same network is trained here with no defence."""
    epsilon: float
    norm: str = "linf"


CONTESTS = {
    "mnist-robust": Contest("mnist", "mnist_robust_wong.pth", 76 / 255),
    "cifar-robust": Contest("cifar10", "cifar10_robust_cnn_a.pth", 2 / 255),
    "cifar-undefended": Contest("cifar10", None, 2 / 255),
    "cifar-robust-l2": Contest("cifar10", "cifar10_robust_cnn_a.pth", 0.5, "l2"),
}


class Standardize(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.std = (torch.tensor(one)[:, None, None] / 255 for one in (CIFAR_MEAN, CIFAR_STD))

    def forward(self, x):
        return (x - self.mean) / self.std


def load(folder, data, split):
    with np.load(folder / f"{data}.npz") as file:
        images, labels = file[f"x_{split}"], file[f"y_{split}"]
    return images.reshape(*images.shape[:3], -1).astype(np.float32) / 255, labels.ravel().astype(np.int64)


def as_tensor(images):
    return torch.tensor(images.transpose(0, 3, 1, 2).copy())


def network(folder, contest):
    """Two convolutions and two linear layers, which take pixels in 0-1."""
    torch.manual_seed(0)
    channels, side = (1, 7) if contest.data == "mnist" else (3, 8)
    layers = nn.Sequential(
        *(nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(32 * side**2, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    net = layers if channels == 1 else nn.Sequential(Standardize(), layers)
    if contest.weights:
        layers.load_state_dict(torch.load(folder / "models" / contest.weights, "cpu", weights_only=True))
    else:
        images, labels = load(folder, contest.data, "train")
        x, y, optimizer = as_tensor(images), torch.tensor(labels), torch.optim.Adam(net.parameters())
        for rows in (rows for _ in range(10) for rows in torch.randperm(len(x)).split(64)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimizer.step()
    return net.eval().requires_grad_(False)


def run_autoattack(net, images, labels, contest):
    attack = AutoAttack(net, eps=contest.epsilon, norm=contest.norm.capitalize(), seed=0, version="standard")
    return attack.run_standard_evaluation(as_tensor(images), torch.tensor(labels))[0].permute(0, 2, 3, 1).numpy()


def run_generator(net, images, labels, seed=0, **settings):
    form = ImageModality(shape=images.shape[1:])
    model = Model(as_backend(net), ModelSettings(pixels="0-1"), form, images[:16], Classification())
    ids = form.ids(images)
    table = pd.DataFrame({"case": ids, "source": ids, "label": labels, "row": np.arange(len(ids))})
    context = Context(Classification(), form, seed, declared_model=model)
    generator = GENERATORS[settings["method"]].model_validate(settings)
    batches = runner.generate(generator, Suite(table, form, images.__getitem__), context)
    return np.concatenate([batch.inputs for batch in batches])


def is_right(net, images, labels):
    return net(as_tensor(images)).argmax(dim=1).numpy() == labels


def measure(attack, net, images, labels, contest, *arguments, **settings):
    """Return which sources stand, and the CPU seconds that the attack took."""
    started = time.process_time()
    cases = attack(net, images, labels, *arguments, **settings)
    seconds = time.process_time() - started
    sizes = ImageModality(shape=images.shape[1:]).distance(cases, images, contest.norm)
    assert sizes.max() <= contest.epsilon + 1e-4 and cases.min() >= 0 and cases.max() <= 1
    return is_right(net, images, labels) & is_right(net, cases, labels), seconds


def row(folder, name, rows):
    contest = CONTESTS[name]
    net, (images, labels) = network(folder, contest), (one[rows] for one in load(folder, contest.data, "test"))
    given, ball = (net, images, labels, contest), {"epsilon": contest.epsilon, "norm": contest.norm}
    theirs, their_time = measure(run_autoattack, *given, contest)
    ours, our_time = measure(run_generator, *given, method="worst_case", **ball)
    plain = "-"
    if contest.norm == "linf":
        standing, seconds = measure(run_generator, *given, method="pgd", epsilon=contest.epsilon)
        plain = f"{standing.mean():.1%}, {seconds:.1f} s"
    cells = [name, f"{is_right(net, images, labels).mean():.1%}", plain, f"{theirs.mean():.1%}, {their_time:.0f} s"]
    cells += [f"{ours.mean():.1%}, {our_time:.1f} s", f"{their_time / our_time:.0f}"]
    return f"| {' | '.join(cells)} | {(theirs & ~ours).sum()}; {(ours & ~theirs).sum()} |"


def main(count: int = 500, first: int = 0, contest: list[str] = [*CONTESTS]):  # noqa: B006
    """Attack COUNT test images, from row FIRST on."""
    if "DNTEST_REFERENCE_DATA" not in os.environ:
        return print("AutoAttack is skipped: DNTEST_REFERENCE_DATA is not set.")
    torch.set_num_threads(1)
    print("| Model | Clean | `pgd` | AutoAttack | `worst_case` | Times as fast | Broken only by ours; by theirs |")
    with threadpool_limits(1):
        for name in contest:
            print(row(Path(os.environ["DNTEST_REFERENCE_DATA"]), name, slice(first, first + count)), flush=True)
    return None


if __name__ == "__main__":
    typer.run(main)
