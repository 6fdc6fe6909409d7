"""Images of red, green and blue rectangles, and models that find them. Tests copy this into a project as user code.

A model's file holds its faults as JSON: `min_side` loses smaller objects, and `blind` loses one class.
"""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

NAMES = ["red", "green", "blue"]


def scene(seed, height=72, width=96):
    """Return an image, its mask (0 for the background) and its boxes as (left, top, right, bottom, class)."""
    random = np.random.default_rng(seed)
    image, mask = random.integers(0, 60, (height, width, 3), dtype=np.uint8), np.zeros((height, width), np.uint8)
    boxes = []
    for top, left in ((0, 0), (0, width // 2), (height // 2, 0), (height // 2, width // 2)):
        if random.random() < 0.7:
            is_small, label = random.random() < 0.5, int(random.integers(3))
            rows, columns = random.integers(10, 15, 2) if is_small else (height // 2 - 4, width // 2 - 4)
            top, left = top + random.integers(1, height // 2 - rows), left + random.integers(1, width // 2 - columns)
            image[top : top + rows, left : left + columns, label] = random.integers(170, 256)
            mask[top : top + rows, left : left + columns] = 1 + label
            boxes.append([int(one) for one in (left, top, left + columns, top + rows, label)])
    return image, mask, boxes


def write_data(folder, count=40, sizes=((72, 96),)):
    """Write the same scenes as COCO, YOLO and VOC, as images with masks, and as a multi-label CSV."""
    folder, rows = Path(folder), ["file,labels,camera"]
    coco = {"images": [], "annotations": [], "categories": [{"id": 2 * i + 1, "name": n} for i, n in enumerate(NAMES)]}
    for name in ("images", "masks", "labels", "voc/JPEGImages", "voc/Annotations"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        height, width = sizes[number % len(sizes)]
        (image, mask, boxes), name = scene(number, height, width), f"clip{number // 4:02}_{number:03}"
        for path, pixels in (("images", image), ("voc/JPEGImages", image), ("masks", mask)):
            Image.fromarray(pixels).save(folder / path / f"{name}.png")
        coco["images"].append({"id": number, "file_name": f"{name}.png", "height": height, "width": width})
        lines, objects = [], []
        for x0, y0, x1, y1, label in boxes:
            coco["annotations"].append(
                {"image_id": number, "category_id": 2 * label + 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            )
            lines.append(
                f"{label} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} {(x1 - x0) / width} {(y1 - y0) / height}"
            )
            sides = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            objects.append(f"<object><name>{NAMES[label]}</name><bndbox>{sides}</bndbox></object>")
        if lines:
            (folder / "labels" / f"{name}.txt").write_text("\n".join(lines))
        (folder / "voc/Annotations" / f"{name}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
        rows.append(f"images/{name}.png,{'|'.join(sorted({NAMES[box[4]] for box in boxes}))},{'ab'[number % 2]}")
    (folder / "coco.json").write_text(json.dumps(coco))
    (folder / "yolo.yaml").write_text(f"val: images\nnames: {NAMES}\n")
    (folder / "tags.csv").write_text("\n".join(rows))


def _found(image, faults):
    """Yield each rectangle's class, box and brightness."""
    for label in set(range(3)) - {faults.get("blind")}:
        is_bright = (image[..., label] > 0.55) & (image.min(axis=2) < 0.42) & (image[..., label] < 1.5)
        for left, top, width, height, area in cv2.connectedComponentsWithStats(is_bright.astype(np.uint8))[2][1:]:
            if area >= faults.get("min_side", 4) ** 2:
                box = [left, top, left + width, top + height]
                yield label, box, float(image[top : top + height, left : left + width, label].mean().clip(0, 1))


def detector(path):
    faults = json.loads(Path(path).read_text())

    def detect(image):
        if image.mean() > faults.get("nan_above", 1):
            return {"boxes": [[0, 0, 9, 9]], "scores": [np.nan], "labels": [0]}
        labels, boxes, scores = zip(*found, strict=True) if (found := [*_found(image, faults)]) else ([], [], [])
        return {
            "boxes": np.add(boxes, faults.get("shift", 0)),
            "scores": scores,
            "labels": np.add(labels, faults.get("first", 0)),
        }

    return lambda images: [detect(image) for image in images]


def segmenter(path):
    faults = json.loads(Path(path).read_text())
    seen = np.arange(3) != faults.get("blind")
    return lambda x: 10 * np.concatenate([np.full_like(x[..., :1], 0.5), x * seen * (x < 1.5)], axis=3)


def tagger(path):
    faults = json.loads(Path(path).read_text())
    return lambda x: np.array(
        [[max([0.1] + [s for n, _, s in _found(one, faults) if n == i]) for i in range(3)] for one in x]
    )


def _module(path, head):
    """A small network whose first channels pass the colours on, so that it has layers and gradients."""
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.act = torch.nn.Conv2d(3, 6, 2, stride=2), torch.nn.ReLU()
            self.drop, self.last = torch.nn.Dropout(0.05), torch.nn.Conv2d(6, 4, 1)
            seen = torch.tensor([label != json.loads(Path(path).read_text()).get("blind") for label in range(3)])
            with torch.no_grad():
                self.first.weight[:] = torch.cat([torch.eye(3), 0.1 * torch.ones(3, 3)])[..., None, None] / 4
                self.last.weight[:] = torch.nn.functional.pad(10 * torch.diag(seen.float()), (0, 3, 1, 0))[
                    ..., None, None
                ]
                self.first.bias[:], self.last.bias[:] = 0, torch.tensor([5.0, 0, 0, 0])

        def forward(self, x):
            return head(self.last(self.drop(self.act(self.first(x)))))

    return Net()


def torch_segmenter(path):
    return _module(path, lambda logits: {"out": logits})


def torch_tagger(path):
    return _module(path, lambda logits: (logits[:, 1:].flatten(2).topk(10).values.mean(dim=2) - 5).sigmoid())


def torch_detector(path):
    import torch

    def detect(logits):
        image = logits[1:].detach().permute(1, 2, 0).numpy() / 10
        found = [(n, box, logits[1 + n, box[1] : box[3], box[0] : box[2]].mean()) for n, box, _ in _found(image, {})]
        scores = torch.stack([(score - 5).sigmoid() for *_, score in found]) if found else torch.zeros(0)
        boxes = 2 * torch.tensor(np.array([box for _, box, _ in found], dtype=np.float32))
        return {"boxes": boxes, "scores": scores, "labels": torch.tensor([n for n, *_ in found])}

    return _module(path, lambda logits: [detect(one) for one in logits])
