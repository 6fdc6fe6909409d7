"""Small detectors, segmenters and multi-label models for `tasks.py`, trained here with and without a fault.

That benchmark copies this file into its projects, where it is also the user's code that loads the models.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

STRIDE = 8
DETECTOR_SIZE = 192, 256
SEGMENTER_SIZE = 180, 240


def block(inputs, outputs, stride=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def fit(net, images, loss, epochs, seed, rate=0.01):
    """Train with Adam on one cycle of the learning rate. `loss` takes the network, a batch, its rows and a flip."""
    random, batches = np.random.default_rng(seed), max(1, len(images) // 8)
    optimizer = torch.optim.AdamW(net.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=epochs * batches)
    net.to(memory_format=torch.channels_last).train()
    for _ in range(epochs):
        for rows in np.array_split(random.permutation(len(images)), batches):
            x, flips = torch.tensor(images[rows]).permute(0, 3, 1, 2), random.random() < 0.5
            optimizer.zero_grad()
            loss(net, (x.flip(3) if flips else x) * random.uniform(0.85, 1.15), rows, flips).backward()
            optimizer.step()
            schedule.step()
    return net.eval()


class Detector(nn.Module):
    """Gives (4 + classes, anchors) in pixels, as YOLOv8's export does."""

    def __init__(self, classes):
        super().__init__()
        layers = block(3, 12, 2), block(12, 24, 2), block(24, 32, 2), block(32, 32, 1, 2), block(32, 40, 1, 3)
        self.body, self.head = nn.Sequential(*layers), nn.Conv2d(40, 4 + classes, 1)
        nn.init.constant_(self.head.bias[4:], -4)

    def raw(self, x):
        found = self.head(self.body(2 * x - 1))
        rows, columns = torch.meshgrid(torch.arange(found.shape[2]), torch.arange(found.shape[3]), indexing="ij")
        centres = (torch.stack([columns, rows]) + 0.5 + found[:, :2]) * STRIDE
        return torch.cat([centres, 4 * STRIDE * found[:, 2:4].exp()], 1).flatten(2), found[:, 4:].flatten(2)

    def forward(self, x):
        boxes, logits = self.raw(x)
        return torch.cat([boxes, logits.sigmoid()], 1)


def train_detector(images, boxes, classes, seed, epochs=25):
    """`boxes` holds each image's rows of centre, size and class, in pixels. The anchor at a box's centre finds it."""
    torch.manual_seed(seed)
    height, width = (side // STRIDE for side in DETECTOR_SIZE)

    def loss(net, x, rows, flips):
        found, logits = net.raw(x)
        given = torch.tensor(np.vstack([np.insert(boxes[row], 0, i, 1) for i, row in enumerate(rows)])).float()
        given[:, 1] = DETECTOR_SIZE[1] - given[:, 1] if flips else given[:, 1]
        image, label = given[:, 0].long(), given[:, 5].long()
        anchor = (given[:, 2] // STRIDE).clamp(0, height - 1) * width + (given[:, 1] // STRIDE).clamp(0, width - 1)
        wanted = torch.zeros_like(logits)
        wanted[image, label, anchor.long()] = 1
        own = found[image, :, anchor.long()]
        miss = (own[:, :2] - given[:, 1:3]).abs().sum() / STRIDE + 3 * (own[:, 2:] / given[:, 3:5]).log().abs().sum()
        entropy = functional.binary_cross_entropy_with_logits(
            logits, wanted, pos_weight=torch.tensor(4), reduction="sum"
        )
        return (miss + entropy) / len(given)

    return fit(Detector(classes), images, loss, epochs, seed)


def export_detector(net, names, path):
    import onnx

    torch.onnx.export(net, (torch.zeros(1, 3, *DETECTOR_SIZE),), path, dynamo=False)
    onnx.helper.set_model_props(model := onnx.load(path), {"task": "detect", "names": repr(dict(enumerate(names)))})
    onnx.save(model, path)


def segmenter(classes=11):
    """Gives logits at a quarter of the image's size, as Hugging Face's segmenters do."""
    layers = block(3, 12, 2), block(12, 20, 2), block(20, 24, 1, 2), block(24, 24, 1, 4), block(24, 24, 1, 8)
    return nn.Sequential(*layers, nn.Conv2d(24, classes, 1))


def train_segmenter(images, masks, seed, epochs=12):
    torch.manual_seed(seed)
    small = torch.tensor(masks[:, 2::4, 2::4]).long()
    weights = torch.bincount(small.ravel(), minlength=12)[:11].clamp(min=1000) ** -0.5

    def loss(net, x, rows, flips):
        return functional.cross_entropy(net(x), small[rows].flip(2) if flips else small[rows], weights, ignore_index=11)

    return fit(segmenter(), images, loss, epochs, seed)


def load_segmenter(path):
    (net := segmenter()).load_state_dict(torch.load(path, weights_only=True))
    return net


def tagger(classes=80):
    """ResNet-18 from ImageNet, with a new last layer."""
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes).eval()


def train_tagger(features, marks, seed):
    """Return the weights of the last layer."""
    torch.manual_seed(seed)
    head = nn.Linear(features.shape[1], marks.shape[1])
    optimizer = torch.optim.AdamW(head.parameters(), 0.01, weight_decay=0.1)
    for _ in range(600):
        rows = torch.randint(len(features), (32,))
        logits = head(functional.dropout(features[rows], 0.3))
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, marks[rows], pos_weight=torch.tensor(3)).backward()
        optimizer.step()
    return head.state_dict()


def load_tagger(path):
    (net := tagger()).fc.load_state_dict(torch.load(path, weights_only=True))
    return net


def load_fastestdet(path):
    """Return a function from images in 0-1 to detections. The model takes 352 x 352 pixels, as BGR."""
    import cv2
    import onnxruntime

    session = onnxruntime.InferenceSession(path)

    def detect(image):
        x = cv2.resize(image, (352, 352), interpolation=cv2.INTER_AREA)[..., ::-1].transpose(2, 0, 1)
        raw = session.run(None, {session.get_inputs()[0].name: x[None].copy()})[0][0]
        cells, raw = np.indices(raw.shape[1:])[::-1].reshape(2, -1), raw.reshape(len(raw), -1)
        centres, sizes = (cells + np.tanh(raw[1:3])) / (cells.max() + 1), 1 / (1 + np.exp(-raw[3:5]))
        boxes = np.vstack([centres - sizes / 2, sizes]).T * np.tile(image.shape[1::-1], 2)
        scores, labels = raw[0] ** 0.6 * raw[5:].max(axis=0) ** 0.4, raw[5:].argmax(axis=0)
        kept = list(cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), labels.tolist(), 0.01, 0.45))
        boxes[:, 2:] += boxes[:, :2]
        return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}

    return lambda images: [detect(image) for image in images]
