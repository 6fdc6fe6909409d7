"""The robustness that each search leaves with its defaults, on a published LeNet-4 of Fashion-MNIST."""

from pathlib import Path

import typer
from ruamel.yaml import YAML

from benchmarks.projects import inside, place, run, save
from example.prepare import load

SEARCHES = {
    "light": {"method": "deepxplore"},
    "light-gradient": {"method": "deepxplore", "light_search": "gradient"},
    "occlusion": {"method": "deepxplore", "constraint": "occlusion"},
    "blackout": {"method": "deepxplore", "constraint": "blackout"},
    "dlfuzz": {"method": "dlfuzz"},
    "fuzz": {"method": "fuzz"},
    "boundary": {"method": "boundary_augmentation", "count": 200},
    "sinvad": {"method": "sinvad", "count": 100},
    "distxplore": {"method": "distxplore", "count": 100, "targets": 1},
}


def main(reference: Path, fashion: str = ""):
    """REFERENCE is the folder that holds `models/fmnist_lenet4_distxplore.h5`."""
    model, (train, test) = reference.resolve() / "models/fmnist_lenet4_distxplore.h5", load("fashion", fashion)
    with inside("searches"):
        place(model, "model.h5")
        save("train.npz", *(part[:10_000] for part in train))
        save("test.npz", *test)
        sections = {"model": {"path": "model.h5", "pixels": "0-1"}, "data": {"train": "train.npz", "test": "test.npz"}}
        YAML().dump({"version": 1, **sections, "generators": SEARCHES}, Path("searches.yaml"))
        suites = run("searches.yaml", "--no-dvc")["suites"]
    print(f"Clean accuracy: {suites['test']['accuracy']:.1%}")
    for name in SEARCHES:
        print(f"| {name} | {suites[name]['robustness']:.1%} |")


if __name__ == "__main__":
    typer.run(main)
