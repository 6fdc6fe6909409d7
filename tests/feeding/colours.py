"""Models that read colours, so that their answers at any size can be worked out by hand, and their transforms."""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps


def _checked(path, answer):
    """A model that refuses any input but one of the size in its file."""
    size = tuple(json.loads(Path(path).read_text())["size"])

    def predict(batch):
        batch = batch if batch.shape[3] == 3 else np.moveaxis(batch, 1, 3)
        assert batch.shape[1:3] == size
        return answer(batch)

    return predict


def classifier(path):
    return _checked(path, lambda batch: 20 * batch.mean(axis=(1, 2)))


def segmenter(path):
    return _checked(path, lambda batch: 20 * batch - 10)


def detector(path):
    def find(image):
        left, top, width, height, _ = cv2.connectedComponentsWithStats(np.uint8(image[..., 0] > 0.6))[2][1:].T
        boxes = np.column_stack([left, top, left + width, top + height])
        return {"boxes": boxes, "scores": np.full(len(boxes), 0.9), "labels": np.zeros(len(boxes), int)}

    return _checked(path, lambda batch: [find(image) for image in batch])


def normalised(image):
    """A centre crop, with the channels first and in reverse."""
    cropped = np.asarray(ImageOps.fit(image, (12, 12), Image.BICUBIC), np.float32)
    return np.moveaxis((cropped[..., ::-1] - [100, 110, 120]) / [50, 60, 70], 2, 0)


def letterboxed(image):
    return np.asarray(ImageOps.pad(image, (96, 96), Image.BILINEAR, color=(114, 114, 114))) / 255


def resized(image):
    return image.resize((12, 12))


def mirrored(image):
    return np.asarray(ImageOps.mirror(image.resize((96, 96)))) / 255


def jittered(image):
    return np.roll(np.asarray(image.resize((12, 12))), np.random.default_rng().integers(12), axis=0) / 255


def standardised(image):
    pixels = np.asarray(image.resize((12, 12)), np.float32)
    return (pixels - pixels.mean()) / (pixels.std() + 1e-6)


def halved(image):
    return np.asarray(image.reduce(2)) / 255
