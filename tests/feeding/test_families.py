"""Tiny random models of the usual families give, through dntest, what their own libraries give on the same files."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.verdicts.projects import put

pytestmark = pytest.mark.slow
torch, timm, transformers, torchvision = map(pytest.importorskip, ("torch", "timm", "transformers", "torchvision"))
CLASSES = ["crack", "dent", "ok"]
LABELS = {"id2label": dict(enumerate(CLASSES)), "label2id": {name: index for index, name in enumerate(CLASSES)}}
BLOCKS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = BLOCKS | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}
DETR = {
    "backbone_config": {"model_type": "resnet", **RESNET, "out_features": ["stage2"]},
    **dict.fromkeys(("d_model", "encoder_ffn_dim", "decoder_ffn_dim"), 32),
    **{"encoder_layers": 1, "decoder_layers": 1, "num_queries": 4, "init_std": 0.3},
}
SEGFORMER = {"num_encoder_blocks": 1, "depths": [1], "sr_ratios": [1], "hidden_sizes": [8], "patch_sizes": [3]}
SEGFORMER |= {"strides": [2], "num_attention_heads": [1], "mlp_ratios": [2], "decoder_hidden_size": 8}
TEXT = BLOCKS | {"vocab_size": 8, "max_position_embeddings": 24, "initializer_range": 0.5, "pad_token_id": 0}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]


@pytest.fixture
def files(sandbox):
    """Twelve JPEGs of several sizes, with labels for every task."""
    torch.manual_seed(0)
    random, names = np.random.default_rng(0), [f"images/{index:02}.jpg" for index in range(12)]
    sizes = random.integers(50, 90, size=(12, 2))
    for index, (name, size) in enumerate(zip(names, sizes.tolist(), strict=True)):
        coarse = Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8))
        put(name, np.asarray(coarse.resize(size, Image.Resampling.NEAREST)))
        put(f"masks/{index:02}.png", random.integers(3, size=size[::-1], dtype=np.uint8))
    boxes = [f'{{"boxes": [[5, 5, 30, 30]], "labels": ["{name}"]}}' for name in CLASSES * 4]
    masks, numbers = [name.replace("images", "masks").replace("jpg", "png") for name in names], np.arange(12) / 7
    labels = {"classification": CLASSES * 4, "multilabel": ["crack|ok", "dent"] * 6, "regression": numbers}
    for task, column in (labels | {"detection": boxes, "segmentation": masks}).items():
        pd.DataFrame({"file": names, "label": column}).to_csv(f"{task}.csv", index=False)
    return names


def run(sandbox, task, kind="images", **model):
    written = {"method": task, **({"tolerance": 1} if task == "regression" else {})}
    sandbox.run((0, 1), task=written, model={"path": "model", **model}, data={"kind": kind, "test": f"{task}.csv"})
    return np.load(sandbox.stored("predict-test") / "outputs.npy")


def assert_same_scores(ours, theirs):
    theirs = theirs.detach().numpy()
    assert theirs.std(axis=0).min() > 1e-5, "the model must depend on its input"
    assert np.abs(ours - theirs).max() < 0.01 * theirs.std(axis=0).min()


def assert_same_boxes(sandbox, theirs):
    """Compare the detections that are shipped, in the pixels of each original image."""
    stored = pd.read_parquet(sandbox.stored("tabulate") / "structures.parquet")["structured_prediction"]
    assert sum(len(found["scores"]) for found in theirs) >= 4
    for ours, found in zip(stored, theirs, strict=True):
        order = found["scores"].argsort(descending=True, stable=True)
        assert ours["scores"] == pytest.approx(found["scores"][order].numpy(), abs=1e-4)
        assert ours["labels"].tolist() == [CLASSES[label] for label in found["labels"][order]]
        assert np.reshape([*ours["boxes"]], (-1, 4)) == pytest.approx(found["boxes"][order].numpy(), abs=0.3)


def with_statistics(net, batch):
    """Give batch normalisation the data's statistics, or a random network's outputs hardly depend on its input."""
    torch.optim.swa_utils.update_bn([batch], net)
    return net.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("test_resnet", {"crop_pct": 0.9, "interpolation": "bicubic"}),
        ("test_efficientnet", {"crop_pct": 0.875, "interpolation": "bilinear"}),
        ("test_nfnet", {"crop_pct": 0.875, "crop_mode": "squash"}),
        ("test_convnext", {"crop_pct": 1.0, "crop_mode": "border"}),
        ("test_byobnet", {"input_size": (3, 48, 64), "interpolation": "lanczos"}),
        ("test_vit", {"input_size": (3, 160, 160)}),
        ("mobilenetv3_small_050", {"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}),
        ("resnet10t", {"input_size": (1, 64, 64), "mean": (0.4,), "std": (0.2,)}),
    ],
)
def test_timm(sandbox, files, name, config):
    overlay = {"input_size": (3, 64, 64), "crop_pct": 0.95} | config
    channels = overlay["input_size"][0]
    net = timm.create_model(name, num_classes=3, in_chans=channels, pretrained_cfg_overlay=overlay)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    batch = torch.stack([transform(Image.open(file).convert("L" if channels == 1 else "RGB")) for file in files])
    described = {"label_names": dict(enumerate(CLASSES))}
    options = {"model_args": {"in_chans": channels}, "safe_serialization": True}
    timm.models.save_for_hf(with_statistics(net, batch), "model", described, **options)
    assert_same_scores(run(sandbox, "classification"), net(batch))
    assert set(sandbox.cases["prediction_name"]) <= set(CLASSES)


def saved(family, head, config, processor, settings, files):
    config = getattr(transformers, f"{family}Config")(**config | ({} if "num_labels" in config else LABELS))
    net = getattr(transformers, f"{family}For{head}")(config)
    processor = getattr(transformers, f"{processor}ImageProcessor")(**settings)
    batch = processor([Image.open(file) for file in files], return_tensors="pt")
    with_statistics(net, batch["pixel_values"]).save_pretrained("model")
    processor.save_pretrained("model")
    return net(**batch), processor


@pytest.mark.parametrize(
    ("task", "family", "config", "processor", "settings"),
    [
        ("classification", "ViT", PATCHES, "ViT", SQUARE),
        ("classification", "DeiT", PATCHES, "DeiT", CROPPED | {"size": {"height": 40, "width": 40}}),
        ("classification", "Dinov2", PATCHES, "Bit", CROPPED),
        ("classification", "Beit", PATCHES, "Beit", SQUARE),
        ("classification", "ResNet", RESNET, "ConvNext", {"size": {"shortest_edge": 56}, "crop_pct": 0.875}),
        ("classification", "RegNet", RESNET | {"groups_width": 8}, "Levit", CROPPED),
        ("classification", "ResNet", RESNET, "EfficientNet", SQUARE),
        ("classification", "MobileNetV2", {"depth_multiplier": 0.25}, "MobileViT", CROPPED),
        (
            "classification",
            "Swin",
            {"image_size": 32, "embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 4},
            "ViT",
            SQUARE,
        ),
        ("multilabel", "ViT", PATCHES | {"problem_type": "multi_label_classification"}, "CLIP", CROPPED),
        ("regression", "ResNet", RESNET | {"num_labels": 1}, "ViT", SQUARE),
    ],
)
def test_hugging_face_images(sandbox, files, task, family, config, processor, settings):
    theirs, _ = saved(family, "ImageClassification", config, processor, settings, files)
    assert_same_scores(run(sandbox, task), theirs.logits)


@pytest.mark.parametrize(
    ("family", "config", "settings"),
    [
        ("Detr", DETR, {"size": {"shortest_edge": 48, "longest_edge": 72}}),
        (
            "ConditionalDetr",
            DETR,
            {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 64, "width": 64}},
        ),
        ("Yolos", PATCHES | {"image_size": [32, 32], "num_detection_tokens": 4}, SQUARE),
    ],
)
def test_hugging_face_detectors(sandbox, files, family, config, settings):
    found, processor = saved(family, "ObjectDetection", config, family, settings, files)
    sizes = [Image.open(file).size[::-1] for file in files]
    threshold, data = 0.01, {"test": "detection.csv"}
    sandbox.run((0, 1), task={"method": "detection", "threshold": threshold}, model={"path": "model"}, data=data)
    assert_same_boxes(sandbox, processor.post_process_object_detection(found, threshold, sizes))


def test_a_hugging_face_segmenter(sandbox, files):
    found, processor = saved("Segformer", "SemanticSegmentation", SEGFORMER, "Segformer", SQUARE, files)
    theirs = np.stack(processor.post_process_semantic_segmentation(found, [(32, 32)] * 12))
    assert theirs.std() > 0 and (run(sandbox, "segmentation")[..., 0] == theirs).mean() > 0.999


@pytest.mark.parametrize(
    ("task", "family", "config"),
    [
        ("classification", "Bert", TEXT),
        ("multilabel", "Electra", TEXT | {"embedding_size": 16, "problem_type": "multi_label_classification"}),
        ("regression", "Albert", TEXT | {"embedding_size": 16, "num_labels": 1}),
    ],
)
def test_hugging_face_texts(sandbox, files, task, family, config):
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
    config = getattr(transformers, f"{family}Config")(**config | ({} if "num_labels" in config else LABELS))
    (net := getattr(transformers, f"{family}ForSequenceClassification")(config).eval()).save_pretrained("model")
    tokenizer.save_pretrained("model")
    texts = [" ".join(np.random.default_rng(length).choice(WORDS[5:], length)) for length in range(1, 37, 3)]
    pd.read_csv(f"{task}.csv").drop(columns="file").assign(text=texts).to_csv(f"{task}.csv", index=False)
    tokenize = partial(tokenizer, truncation=True, max_length=24, return_tensors="pt")
    assert_same_scores(run(sandbox, task, "texts"), torch.cat([net(**tokenize(text)).logits for text in texts]))


TORCHVISION = """
import torch, torchvision
from torchvision import models, transforms
from torchvision.transforms import v2

def build():
    return {}

def load(path):
    (net := build()).load_state_dict(torch.load(path, weights_only=True))
    return net

transform = {}
"""
NORMALISED = "transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])"
FLOATS = "v2.ToImage(), v2.ToDtype(torch.float32, scale=True)"


def built(files, net, transform):
    put("nets.py", code := TORCHVISION.format(net, transform))
    exec(code, namespace := {})
    batch = torch.stack([namespace["transform"](Image.open(file)) for file in files])
    return namespace["build"](), batch, {"load": "nets:load", "transform": "nets:transform"}


@pytest.mark.parametrize(
    ("net", "transform"),
    [
        ("models.resnet18(num_classes=3)", "models.ResNet18_Weights.DEFAULT.transforms(crop_size=56, resize_size=64)"),
        ("models.shufflenet_v2_x0_5(num_classes=3)", f"transforms.Compose([transforms.CenterCrop(64), {NORMALISED}])"),
        ("models.mobilenet_v3_small(num_classes=3)", f"v2.Compose([{FLOATS}, v2.Resize((48, 64))])"),
        ("models.regnet_y_400mf(num_classes=3)", f"v2.Compose([v2.Grayscale(3), v2.Resize((64, 64)), {FLOATS}])"),
    ],
)
def test_torchvision_classifiers(sandbox, files, net, transform):
    net, batch, settings = built(files, net, transform)
    torch.save(with_statistics(net, batch).state_dict(), "model")
    assert_same_scores(run(sandbox, "classification", **settings), net(batch))


def test_a_torchvision_segmenter(sandbox, files):
    segmenter = "models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)"
    net, batch, settings = built(files, segmenter, f"transforms.Compose([transforms.Resize((64, 64)), {NORMALISED}])")
    torch.save(with_statistics(net, batch).state_dict(), "model")
    theirs = net(batch)["out"].argmax(dim=1).numpy()
    assert theirs.std() > 0 and (run(sandbox, "segmentation", **settings)[..., 0] == theirs).mean() > 0.999


def test_a_torchvision_detector(sandbox, files):
    options = "weights_backbone=None, num_classes=3, min_size=64, max_size=64, "
    options += "rpn_score_thresh=0, box_score_thresh=0.01, box_detections_per_img=3"
    detector = f"models.detection.fasterrcnn_mobilenet_v3_large_320_fpn({options})"
    net, batch, settings = built(files, detector, f"v2.Compose([v2.Resize((64, 64)), {FLOATS}])")
    with_statistics(net.backbone, batch)
    torch.save(net.eval().requires_grad_(False).state_dict(), "model")
    task, model = {"method": "detection", "threshold": 0.01}, {"path": "model", "classes": CLASSES, **settings}
    sandbox.run((0, 1), task=task, model=model, data={"test": "detection.csv"})
    sides = [torch.tensor(Image.open(file).size * 2) / 64 for file in files]
    theirs = [found | {"boxes": found["boxes"] * scale} for found, scale in zip(net(batch), sides, strict=True)]
    assert_same_boxes(sandbox, theirs)


def test_a_processor_that_was_saved_with_its_tokenizer_is_found(sandbox, files):
    theirs, processor = saved("ViT", "ImageClassification", PATCHES, "CLIP", CROPPED, files)
    Path("model/preprocessor_config.json").unlink()
    put("model/processor_config.json", {"image_processor": processor.to_dict(), "processor_class": "CLIPProcessor"})
    assert_same_scores(run(sandbox, "classification"), theirs.logits)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_stated_size_goes_to_the_folders_own_transform(sandbox, files, library):
    if library == "timm":
        net = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay={"crop_pct": 0.8})
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net) | {"input_size": (3, 48, 48)})
        batch = torch.stack([transform(Image.open(file)) for file in files])
        timm.models.save_for_hf(with_statistics(net, batch), "model", safe_serialization=True)
        theirs = net(batch)
    else:
        processor = saved("ResNet", "ImageClassification", RESNET, "ConvNext", {"size": {"shortest_edge": 24}}, files)[
            1
        ]
        batch = processor([*map(Image.open, files)], size={"shortest_edge": 48}, return_tensors="pt")
        theirs = transformers.AutoModelForImageClassification.from_pretrained("model")(**batch).logits
    sandbox.run((0, 1), model={"path": "model"}, data={"test": "classification.csv", "size": [48, 48]})
    assert_same_scores(np.load(sandbox.stored("predict-test") / "outputs.npy"), theirs)


def test_a_default_that_replaces_a_folders_own_transform_stops_the_pass(sandbox, files):
    theirs, _ = saved("Dinov2", "ImageClassification", PATCHES, "Bit", CROPPED, files)
    data = {"test": "classification.csv", "aspect": "stretch"}
    for model, verdict in (({}, "fail"), ({"aspect": "stretch"}, "warn")):
        sandbox.run((0, 1), model={"path": "model", **model}, data=data)
        assert sandbox.verdict["checks"]["model:resizing"]["verdict"] == verdict
    sandbox.run((0, 1), model={"path": "model", "aspect": None}, data=data)
    assert_same_scores(np.load(sandbox.stored("predict-test") / "outputs.npy"), theirs.logits)
