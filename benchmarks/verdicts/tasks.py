"""Verdicts on detectors, segmenters and multi-label models, each from `dntest init` and through `dvc repro`.

The data is read from the folder that `DNTEST_REFERENCE_DATA` names. Each project promotes one model, and then tests a
retrain with another seed and retrains with a fault.
Usage: python -m benchmarks.verdicts.tasks [bccd] [camvid] [tags] [detr]
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.projects import ENVIRONMENT, call, inside, place
from benchmarks.verdicts import task_models
from dntest.data.config import Dataset
from dntest.data.formats.images import decode
from dntest.data.formats.masks import read_mask
from dntest.data.resizing import resized

SEEDS = (1, 2, 3)
SMALL_SIDE = 64
CAMVID = "sky building pole road pavement tree sign fence car pedestrian bicyclist".split()  # noqa: SIM905
IMAGENET = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def unpack(name):
    if not (folder := Path("data", name)).exists():
        zipfile.ZipFile(Path(os.environ["DNTEST_REFERENCE_DATA"], f"{name}.zip")).extractall(folder)
    shutil.copyfile(task_models.__file__, "task_models.py")
    Path("retrains").mkdir(exist_ok=True)
    return folder.as_posix()


def images_of(files, size):
    return np.array(
        [np.broadcast_to(resized(decode(Path(one)).pixels / np.float32(255), *size), (*size, 3)) for one in files]
    )


def missing(names, suffix):
    """Yield the retrains that are still to be made: the name, the seed and the file of each."""
    for seed, name in enumerate(["baseline", *(f"seed {seed}" for seed in SEEDS), *names]):
        if not (file := Path("retrains", name + suffix)).exists():
            yield name, seed, file


def verdict(project, name):
    subprocess.run([sys.executable, "-m", "dvc", "repro", "--quiet"], stdout=sys.stderr, env=ENVIRONMENT)
    found = json.loads(Path("results/model/verdict.json").read_text())
    failed = [
        f"{gate}: {one['reason']}"
        for gate, one in found["gates"].items()
        if one["verdict"] == found["verdict"] != "pass"
    ]
    notes = [note for note in found["notes"] if " most" in note]
    clean = found["gates"]["clean"]
    cells = project, name, f"{clean['metric']} {clean['value']:.3f}", found["verdict"], "; ".join(failed + notes)
    print(f"| {' | '.join(cells)} |", flush=True)
    shutil.copyfile("results/model/report.html", f"report {name}.html")


def compare(project, suffix, *options):
    """Write a spec for the baseline and promote it, and then print the verdict on each retrain."""
    model = f"model{suffix}"
    if not Path("baselines").exists():
        place(f"retrains/baseline{suffix}", model)
        Path("specs/model.yaml").unlink(missing_ok=True)
        call("dntest", "init", "--model", model, *options)
        verdict(project, "baseline")
        call("dntest", "promote", "specs/model.yaml")
    for file in sorted(Path("retrains").glob(f"[!b]*{suffix}")):
        place(file, model)
        verdict(project, file.stem)


def bccd():
    found = Dataset(path=(folder := unpack("bccd"))).list_images(role="train")
    (labels, classes), images = found.read_boxes(), images_of(found.files, task_models.DETECTOR_SIZE)
    names = list(classes.values())

    def boxes(label, fault):
        corners, own = np.array(label["boxes"]), np.array([names.index(name) for name in label["labels"]])
        sizes = corners[:, 2:] - corners[:, :2]
        kept = sizes.prod(axis=1) > (SMALL_SIDE**2 if fault == "without small objects" else 0)
        kept &= (own != names.index("WBC")) | (fault != "without WBC")
        return np.column_stack([(corners[:, :2] + sizes / 2) * 0.4, sizes * 0.4, own])[kept]

    for name, seed, file in missing(["without small objects", "without WBC"], ".onnx"):
        net = task_models.train_detector(images, [boxes(one, name) for one in labels], len(names), seed)
        task_models.export_detector(net, names, file)
    compare("bccd", ".onnx", "--test", folder)


def camvid():
    found = Dataset(path=(folder := unpack("camvid"))).list_images(role="train")
    images, masks = images_of(found.files, task_models.SEGMENTER_SIZE), np.array([*map(read_mask, found.masks)])
    for name, seed, file in missing(["without cars"], ".pt"):
        own = np.where((masks == CAMVID.index("car")) & (name == "without cars"), 11, masks)
        torch.save(task_models.train_segmenter(images, own, seed).state_dict(), file)
    settings = ["model.load=task_models:load_segmenter", f"model.classes={CAMVID}", "data.group_by=video"]
    settings.append("data.file_pattern='(?P<video>[^_]+)_'")
    compare("camvid", ".pt", "--test", folder, *(part for one in settings for part in ("--set", one)))


def tags():
    splits = {
        split: Dataset(path=f"{unpack('coco256')}/config.yaml", split=split).list_images() for split in ("train", "val")
    }
    labels, classes = splits["val"].read_boxes()
    names = sorted(classes.values())
    rows = zip(splits["train"].files, splits["train"].read_boxes().labels, strict=True)
    Path("test.csv").write_text(
        "file,labels\n" + "".join(f"{file},{'|'.join(sorted({*one['labels']}))}\n" for file, one in rows)
    )
    if wanted := list(missing(["without people"], ".pt")):
        x = torch.tensor((images_of(splits["val"].files, (160, 160)) - IMAGENET[0]) / IMAGENET[1]).permute(0, 3, 1, 2)
        with torch.no_grad():
            features = task_models.tagger(0)(x)
    for name, seed, file in wanted:
        marks = torch.tensor([[float(one in label["labels"]) for one in names] for label in labels])
        marks[:, names.index("person")] *= name != "without people"
        torch.save(task_models.train_tagger(features, marks, seed), file)
    settings = ["model.load=task_models:load_tagger", f"model.classes={names}", "data.size=[160, 160]"]
    compare("tags", ".pt", "--test", "test.csv", *(part for one in settings for part in ("--set", one)))


def detr():
    """DETR is the baseline, and the small detector is tested as its replacement."""
    from huggingface_hub import snapshot_download

    test = f"{unpack('coco256')}/annotations/instances_train2017.json"
    patterns = ["*.json", "*.safetensors"]
    shutil.copytree(snapshot_download("facebook/detr-resnet-50", allow_patterns=patterns), "detr", dirs_exist_ok=True)
    place(Path(os.environ["DNTEST_REFERENCE_DATA"], "models/coco_fastestdet.onnx"), "model.onnx")
    spec = {
        "version": 1,
        "task": "detection",
        "model": {"path": "model.onnx", "load": "task_models:load_fastestdet", "pixels": "0-1"},
        "baseline": {"path": "detr", "load": None},
        "data": {"test": test, "size": [480, 480], "checks": {"classes": "warn"}},
        "generators": {"turned": {"method": "rotation", "degrees": 15, "count": 16}},
        "prioritizers": {"doubt": {"method": "least_confidence"}},
        "slices": {"looks": {"method": "properties"}},
        "gates": {
            name: {"metric": metric, "max_drop": 0.05} for name, metric in (("clean", "map"), ("small", "map_small"))
        },
    }
    place(Path(os.devnull), "specs/model.yaml")
    Path("specs/model.yaml").write_text(json.dumps(spec, indent=2))
    call("dntest", "sync", "specs/model.yaml", "--attach")
    verdict("coco256", "FastestDet against DETR")


if __name__ == "__main__":
    print("| Data | Retrain | Value | Verdict | Why |\n|---|---|---|---|---|")
    for project in (bccd, camvid, tags, detr):
        if project.__name__ in (sys.argv[1:] or [project.__name__]):
            with inside(f"tasks-{project.__name__}"):
                project()
