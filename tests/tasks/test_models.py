"""What detectors, segmenters and multi-label models return, from each framework."""

import os
from pathlib import Path

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.data.images import ImageModality
from dntest.models.config import ModelSettings
from dntest.models.loading import as_backend, open_backend
from dntest.models.model import Model
from dntest.tasks import Classification, Detection, Multilabel, Segmentation

IMAGES = np.random.default_rng(0).random((2, 64, 96, 3), dtype=np.float32)


def opened(network, task, images=IMAGES, pixels="0-1"):
    backend = open_backend(ModelSettings(path=str(network))) if isinstance(network, Path) else as_backend(network)
    return Model(backend, ModelSettings(pixels=pixels), ImageModality(shape=images.shape[1:]), images, task)


def assert_pull_is_the_gradient(model, raw, weights):
    """Compare with a finite difference, in a direction that leaves the choice of boxes as it is."""
    step = 1e-3 * np.random.default_rng(0).normal(size=raw.shape).astype(np.float32) * raw
    pulled = model.reader.pull(raw, weights)
    step *= pulled != 0
    change = (weights * (model.reader.read(raw + step) - model.reader.read(raw - step))).sum() / 2
    assert change == pytest.approx((pulled * step).sum(), rel=0.02) and change


ANCHORS = np.zeros((40, 6), dtype=np.float32)
ANCHORS[:4] = [[24, 16, 24, 16, 0.9, 0.1], [25, 16, 24, 16, 0.8, 0], [25, 16, 24, 16, 0, 0.7], [90, 48, 24, 16, 0.6, 0]]
LAYOUTS = {
    "yolov8": ANCHORS.T,
    "yolov8 in fractions": (ANCHORS / [96, 64, 96, 64, 1, 1]).T,
    "yolov5": np.insert(ANCHORS / [1, 1, 1, 1, 0.95, 0.95], 4, 0.95, axis=1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_yolo_outputs_are_suppressed_within_each_class(layout):
    raw = np.float32([LAYOUTS[layout]] * 2)
    model = opened(lambda x: raw[: len(x)], Detection())
    found = model.predict(IMAGES)[0]
    expected = [[12, 8, 36, 24, 0.9, 0], [13, 8, 37, 24, 0.7, 1], [78, 40, 96, 56, 0.6, 0], [0, 0, 0, 0, 0, -1]]
    assert found[:4] * [96, 64, 96, 64, 1, 1] == pytest.approx(np.array(expected), abs=1e-4) and model.class_count == 2
    assert_pull_is_the_gradient(model, raw, Detection().gradients.focus(model.predict(IMAGES)))
    model.match_classes(["b", "c"], ["a", "b"])
    assert model.predict(IMAGES)[0, :3, 5].tolist() == [1, 1, -1]


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"boxes": [[0, 0, 1, 1]], "scores": [0.5]}, "lacks labels"),
        ({"boxes": [[0, 0, 1, 1]], "scores": [0.5], "labels": ["cat"]}, "`labels` that are numbers"),
        ({"boxes": [[0, 0, 1, 1]], "scores": [50], "labels": [0]}, "scores lie in 0-1"),
        ([0.2, 0.8], "neither detections nor YOLO's output"),
    ],
)
def test_what_is_no_detection_is_refused(found, message):
    with pytest.raises(DntestError, match=message):
        opened(lambda x: [found] * len(x), Detection())


@pytest.mark.parametrize(
    ("rows", "copies"), [([24, 16, 24, 16, 0.9, 1], 400), ([12 / 96, 8 / 64, 36 / 96, 24 / 64, 0.9, 0], 1)]
)
def test_yolov5_with_one_class_and_final_rows_in_fractions(rows, copies):
    found = opened(lambda x: np.float32([[rows] * copies + [[0, 0, 0, 0, 0, rows[5]]] * 5] * len(x)), Detection())
    assert found.predict(IMAGES)[0, 0] * [96, 64, 96, 64, 1, 1] == pytest.approx([12, 8, 36, 24, 0.9, 0])


LOGITS = np.random.default_rng(1).normal(size=(2, 64, 96, 3)).astype(np.float32)
SOFTMAX = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=3, keepdims=True)


@pytest.mark.parametrize("raw", [LOGITS, LOGITS.transpose(0, 3, 1, 2), SOFTMAX, LOGITS.argmax(axis=3)])
def test_a_segmenter_may_give_logits_probabilities_or_classes(raw):
    model = opened(lambda x: raw[: len(x)], Segmentation())
    model.match_classes([*"abc"], [*"cab"])
    assert (model.predict(IMAGES).argmax(axis=3) == (LOGITS.argmax(axis=3) + 1) % 3).all()


@pytest.mark.parametrize("raw", [LOGITS[:, ::4, ::4].transpose(0, 3, 1, 2), SOFTMAX[:, ::2, ::2, :1]])
def test_a_small_or_a_binary_output_is_enlarged_with_its_gradient(raw):
    model = opened(lambda x: raw[: len(x)], Segmentation())
    outputs = model.predict(IMAGES)
    assert outputs.shape == (2, 64, 96, model.class_count)
    assert_pull_is_the_gradient(model, raw, np.random.default_rng(2).normal(size=outputs.shape))


def test_multilabel_probabilities_become_logits():
    raw = np.float32([[0.2, 0.9, 0.5], [0.7, 0.6, 0.1]])
    model = opened(lambda x: raw[: len(x)], Multilabel())
    model.match_classes([*"abc"], [*"bda"])
    assert Multilabel().output_format.comparable(model.predict(IMAGES)) == pytest.approx(
        np.array([[0.9, 0, 0.2], [0.6, 0, 0.7]])
    )
    assert_pull_is_the_gradient(model, raw, np.float32([[1, 0, 2], [3, 0, 4]]))


def test_a_keras_segmenter_loses_its_softmax_and_is_explained_at_its_encoder(keras):
    layers = keras.layers
    stack = [layers.Conv2D(8, 3, 2, "same", name="down"), layers.ReLU(name="deep"), layers.UpSampling2D()]
    network = keras.Sequential([keras.Input((64, 96, 3)), *stack, layers.Conv2D(12, 1, activation="softmax")])
    expected = network.predict(IMAGES, verbose=0).argmax(axis=3)
    model = opened(network, Segmentation())
    assert model.head == "softmax" and (model.predict(IMAGES).argmax(axis=3) == expected).mean() > 0.999
    assert model.feature_layer() == model.trace_layer() == "deep"


@pytest.mark.skipif("DNTEST_REFERENCE_DATA" not in os.environ, reason="needs the reference data")
def test_a_quantised_tflite_segmenter_names_each_pixels_class():
    path = Path(os.environ["DNTEST_REFERENCE_DATA"], "models/pascal_deeplabv3_int8.tflite")
    model = opened(
        path, Segmentation(), grey := np.full((1, 513, 513, 3), 0.5, np.float32), {"mean": 127.5, "std": 127.5}
    )
    model.match_classes(names := list(map(str, range(21))), names)
    assert (outputs := model.predict(grey)).shape == (1, 513, 513, 21) and (outputs.argmax(axis=3) == 0).mean() > 0.9


@pytest.mark.slow
def test_torchvisions_detector_and_segmenter_give_their_own_answers_with_gradients():
    torch, models = pytest.importorskip("torch"), pytest.importorskip("torchvision").models
    torch.manual_seed(0)
    options = {"weights_backbone": None, "num_classes": 3}
    detector = models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(**options, min_size=64, rpn_post_nms_top_n_test=9)
    with torch.no_grad():
        expected = detector.eval()(list(torch.tensor(IMAGES).permute(0, 3, 1, 2)))[1]
    model = opened(detector, task := Detection())
    found = model.predict(IMAGES)[1, : len(expected["scores"])]
    assert len(found) and found[:, :4] * [96, 64, 96, 64] == pytest.approx(expected["boxes"].numpy(), abs=0.01)
    assert model.gradient(IMAGES, task.gradients.focus).gradient.any() and model.feature_layer().startswith(
        "backbone.body"
    )

    model = opened(models.segmentation.lraspp_mobilenet_v3_large(**options), Segmentation())
    assert model.predict(IMAGES).shape == (2, 64, 96, 3) and model.feature_layer().startswith("backbone")


@pytest.mark.slow
def test_hugging_face_folders_agree_with_their_own_processors(tmp_path):
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    x, names = torch.tensor(IMAGES).permute(0, 3, 1, 2), {"id2label": {0: "cat", 1: "dog", 2: "bird"}}
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    detector = hub.YolosForObjectDetection(
        hub.YolosConfig(**small, **names, image_size=[64, 96], num_detection_tokens=5, initializer_range=0.5)
    )
    segmenter = hub.MobileNetV2ForSemanticSegmentation(
        hub.MobileNetV2Config(**names, depth_multiplier=0.25, output_stride=8)
    )
    tagger = hub.ViTForImageClassification(
        hub.ViTConfig(**small, **names, image_size=[64, 96], problem_type="multi_label_classification")
    )
    for name, module in (("detector", detector), ("segmenter", segmenter), ("tagger", tagger)):
        module.eval().requires_grad_(False).save_pretrained(tmp_path / name)

    expected = hub.YolosImageProcessor().post_process_object_detection(detector(x), 0, [(64, 96)] * 2)[0]
    model, order = opened(tmp_path / "detector", Detection()), expected["scores"].argsort(descending=True)
    found = model.predict(IMAGES)[0, :5]
    assert found[:, :4] * [96, 64, 96, 64] == pytest.approx(expected["boxes"][order].numpy(), abs=0.01)
    assert found[:, 5].tolist() == expected["labels"][order].tolist() and model.network.published.classes[1] == "dog"

    enlarged = torch.nn.functional.interpolate(segmenter(x).logits, (64, 96), mode="bilinear").permute(0, 2, 3, 1)
    assert opened(tmp_path / "segmenter", Segmentation()).predict(IMAGES) == pytest.approx(
        enlarged.numpy(), rel=1e-3, abs=1e-7
    )
    assert opened(tmp_path / "tagger", Multilabel()).predict(IMAGES) == pytest.approx(
        tagger(x).logits.numpy(), abs=1e-5
    )
    with pytest.raises(DntestError, match="task: multilabel"):
        opened(tmp_path / "tagger", Classification())
