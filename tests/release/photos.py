"""The JPEG files of the stored samples. The samples hold them, since another encoder would give other pixels."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from tests.release.project import CLASSES, images


def write_classified():
    rows = ["file,label,camera"]
    for name, count in (("test", 24), ("live", 8)):
        Path("photos", name).mkdir(parents=True)
        for number, (image, label) in enumerate(zip(*images(f"jpeg {name}", count), strict=True)):
            Image.fromarray(image).save(f"photos/{name}/{number}.jpg", quality=95, optimize=True)
            if name == "test":
                rows.append(f"test/{number}.jpg,{CLASSES[(label + (number < 3)) % 3]},{'ab'[number % 2]}")
    Path("photos/test.csv").write_text("\n".join([*rows, ""]))


def write_yolo():
    """Six images with one bright square. Two are stored upside down, and have boxes for the upright picture."""
    for folder in ("images", "labels"):
        Path("yolo", folder, "val").mkdir(parents=True)
    Path("yolo/data.yaml").write_text("val: images/val\nnames: [square]\n")
    for number in range(6):
        image, exif = np.zeros((32, 32), np.uint8), Image.Exif()
        image[2:10, number : number + 8] = 255
        exif[ExifTags.Base.Orientation] = 3 if number < 2 else 1
        stored = image[::-1, ::-1] if number < 2 else image
        Image.fromarray(stored).save(f"yolo/images/val/{number}.jpg", quality=95, optimize=True, exif=exif)
        Path(f"yolo/labels/val/{number}.txt").write_text(f"0 {(number + 4) / 32} {6 / 32} 0.25 0.25\n")
