"""The sections of a spec for each task, on the scenes of `tests.shapes`."""

from tests.shapes import NAMES

LOADERS = {"detection": "detector", "segmentation": "segmenter", "multilabel": "tagger"}
DATA = {"detection": "scenes/coco.json", "segmentation": "scenes", "multilabel": "scenes/tags.csv"}
MAIN = {"detection": "map", "segmentation": "miou", "multilabel": "average_precision"}
TASKS = list(LOADERS)


def sections(task, model="sound", baseline=None, torch=False, **data):
    classes = ["background", *NAMES] if task == "segmentation" else NAMES
    load = f"shapes:{'torch_' * torch}{LOADERS[task]}"
    return {
        "task": task,
        "model": {"path": f"{model}.json", "load": load, "pixels": "0-1", "classes": classes},
        "data": {"test": DATA[task], **data},
    } | ({"baseline": {"path": f"{baseline}.json"}} if baseline else {})
