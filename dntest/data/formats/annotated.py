"""Recognising a data set whose labels are boxes or masks."""

from pathlib import Path

from dntest.data.formats import coco, voc, yolo
from dntest.data.formats.image_folder import FileList, choose_split
from dntest.data.formats.masks import list_masked


def list_annotated(path: Path, labels: str | None, folder: str | None, split: str | None, role: str) -> FileList | None:
    """List the images of a COCO, YOLO or VOC data set, or of images with masks. Return None for any other.

    `role` is the data set's key under `data`, which chooses among its splits unless `split` names one.
    """
    if splits := sorted(one.parent.name for one in path.glob(f"*/{coco.ROBOFLOW}")):
        path /= choose_split(path, splits, split, role)
    if path.is_dir():
        described = (path / name for name in (coco.ROBOFLOW, *yolo.USUAL_NAMES))
        is_exported = (path / coco.ROBOFLOW).is_file() or any(path.glob("labels/")) or any(path.glob("*/labels/"))
        path = next(filter(Path.is_file, described), path) if is_exported and not labels else path
    if path.is_file():
        if path.suffix.lower() == ".json":
            return coco.list_coco(path, folder)
        return yolo.list_yolo(path, split, role) if path.suffix.lower() in (".yaml", ".yml") else None
    if not path.is_dir():
        return None
    has_only_masks = (path / voc.MASKS).is_dir() and not (path / voc.BOXES).is_dir()
    if voc.is_voc(path) and not (labels or has_only_masks):
        return voc.list_voc(path, split, role)
    return (
        list_masked(path, labels, split, role) if labels or has_only_masks or not (path / voc.IMAGES).is_dir() else None
    )
