"""A backend in plain NumPy, and a task whose targets are boxes. Tests copy this into a project as user code."""

import numpy as np

from dntest.plugin import Backend, Cases, Generator, Layer, Metric, Task


class NumpyBackend(Backend):
    """Finds one box from the mean and the spread of the bright pixels. Its one weight scales the box."""

    def __init__(self, path):
        self.scale = float(np.load(path))

    def forward(self, x):
        return self.activations(x, [], "mean")[0]

    def layers(self, x):
        return [Layer("moments", "other", (4,), np.ones(4)), Layer("box", "other", (1, 4), np.ones(4))]

    def activations(self, x, layers, pooling):
        bright = np.clip((x[..., 0] - 0.1) / 0.9, 0, 1)
        centres, spreads = [], []
        for profile in (bright.sum(axis=1), bright.sum(axis=2)):
            shares, places = profile / profile.sum(axis=1, keepdims=True), np.arange(profile.shape[1]) + 0.5
            centres.append(shares @ places / len(places))
            spreads.append(np.sqrt(shares @ places**2 - (shares @ places) ** 2 + 1 / 12) / len(places))
        centre, half = np.column_stack(centres), np.column_stack(spreads) * self.scale / 2
        return np.hstack([centre - half, centre + half])[:, None], [np.hstack([centre, half]) for _ in layers]


class Localisation(Task):
    """A target is a list of boxes, each as (left, top, right, bottom) in fractions of the image."""

    has_structure = has_positions = True
    ink: float = 1

    def predictions(self, outputs):
        return _as_lists(outputs)

    def errors(self, outputs, labels):
        intersection, union = self.areas(outputs, labels).T
        return intersection < 0.75 * union

    def loss_gradient(self, outputs, labels):
        return outputs - _as_array(labels)

    def areas(self, outputs, labels):
        ours, theirs = outputs[:, 0], _as_array(labels)[:, 0]
        overlap = np.minimum(ours[:, 2:], theirs[:, 2:]) - np.maximum(ours[:, :2], theirs[:, :2])
        intersection = overlap.clip(0).prod(axis=1)
        both = sum((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (ours, theirs))
        return np.column_stack([intersection, both - intersection])

    def define_metrics(self):
        def pooled(areas):
            return areas[:, 0].sum() / areas[:, 1].sum()

        return {"iou": Metric("All the intersections over all the unions.", pooled, self.areas, is_fraction=True)}

    def warp_targets(self, targets, warps):
        corners = _as_array(targets).reshape(-1, 2, 2)
        moved = corners @ warps[:, :, :2].transpose(0, 2, 1) + warps[:, None, :, 2]
        return _as_lists(moved.reshape(-1, 1, 4))

    def draw_case(self, image, target, prediction):
        drawn = image.copy()
        drawn[int(prediction[0][1] * len(image))] = self.ink
        return drawn


class Mirror(Generator):
    """Moves pixels, and does not say so."""

    def generate(self, sources, context):
        return Cases(sources.inputs[:, :, ::-1])


def _as_array(targets):
    return np.array([list(boxes) for boxes in targets]).reshape(-1, 1, 4)


def _as_lists(boxes):
    return np.fromiter(boxes.tolist(), dtype=object, count=len(boxes))
