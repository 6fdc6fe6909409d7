"""Small random models, saved by timm, Hugging Face and `torch.export`, give what their own libraries give."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from ruamel.yaml import YAML

from dntest.core.errors import DntestError
from dntest.methods.explainers.gradcam import GradCam
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from tests.support import SPEC, as_model, context_of

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch", reason="the extra `torch` is not installed")
CLASSES = ["ok", "dent", "crack"]
LABELS = {"id2label": dict(enumerate(CLASSES)), "label2id": {name: index for index, name in enumerate(CLASSES)}}
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.fixture
def timm():
    torch.manual_seed(0)
    return pytest.importorskip("timm")


@pytest.fixture
def transformers():
    torch.manual_seed(0)
    return pytest.importorskip("transformers")


@pytest.fixture
def photographs(sandbox):
    """Thirty JPEGs of several sizes."""
    random, files = np.random.default_rng(0), [f"{index}.jpg" for index in range(30)]
    for file in files:
        coarse = Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8))
        coarse.resize(tuple(random.integers(90, 150, size=2)), Image.Resampling.NEAREST).save(file)
    return files


def assert_same_logits(sandbox, files, expected):
    """Label each image as the library's own pipeline does, and compare a run on the folder with that."""
    pd.DataFrame({"file": files, "label": np.array(CLASSES)[expected.argmax(axis=1)]}).to_csv("test.csv", index=False)
    sandbox.run([0, 1], model={"path": "model"}, data={"test": "test.csv", "loader": "pillow"})
    assert sandbox.metrics["suites"]["test"]["accuracy"] == 1
    assert np.load(sandbox.stored("predict-test") / "outputs.npy") == pytest.approx(
        expected, abs=0.01 * float(expected.std())
    )


def test_a_timm_folder_brings_its_preprocessing_and_classes_and_init_writes_them(sandbox, photographs, timm):
    overlay = {"input_size": (3, 64, 64), "crop_pct": 0.9, "interpolation": "bicubic"}
    net = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=overlay).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    batch = torch.stack([transform(Image.open(file)) for file in photographs])
    with torch.no_grad():
        net.fc.bias -= net(batch).mean(dim=0)
        timm.models.save_for_hf(net, "model", {"label_names": CLASSES}, safe_serialization=True)
        assert_same_logits(sandbox, photographs, net(batch).numpy())

    done = sandbox.dntest("init", "--model", "model", "--test", "test.csv", "--spec", "specs/first.yaml")
    data = YAML(typ="safe").load(Path("specs/first.yaml"))["data"]
    assert data.pop("test") == {"path": "test.csv", "format": "csv"}
    assert data == {"resize": "bicubic", "aspect": "crop", "crop_fraction": 0.9, "loader": "pillow"}
    assert "100.00% on 30 test inputs" in done.text


@pytest.mark.parametrize("kind", ["stretched", "cropped"])
def test_a_hugging_face_folder_is_fed_as_its_processor_feeds_it(kind, sandbox, photographs, transformers):
    if kind == "stretched":
        config = transformers.ViTConfig(image_size=32, patch_size=8, initializer_range=0.3, **TINY, **LABELS)
        net, processor = transformers.ViTForImageClassification(config), transformers.ViTImageProcessor(size=32)
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **LABELS)
        net = transformers.ResNetForImageClassification(config)
        for index, file in enumerate(photographs):  # With an odd margin, Hugging Face crops one pixel further left.
            Image.open(file).resize((64 + index, 64 + index) if index % 2 else (192, 128)).save(file)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 56}, crop_pct=0.875)
    net.save_pretrained("model")
    processor.save_pretrained("model")
    with torch.no_grad():
        expected = net.eval()(**processor([Image.open(file) for file in photographs], return_tensors="pt")).logits
    assert_same_logits(sandbox, photographs, expected.numpy())
    assert open_backend(ModelSettings(path="model")).published.classes == CLASSES


@pytest.mark.parametrize(
    ("name", "is_imitated"), [("MobileViT", True), ("DeiT", False), ("Levit", False), ("EfficientNet", False)]
)
def test_a_processor_is_used_only_if_its_pixels_can_be_matched(name, is_imitated, transformers, tmp_path):
    transformers.ViTForImageClassification(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path)
    sizes = {"size": {"shortest_edge": 288}} if name == "MobileViT" else {}
    getattr(transformers, f"{name}ImageProcessor")(**sizes).save_pretrained(tmp_path)
    pixels = open_backend(ModelSettings(path=str(tmp_path))).published.pixels
    assert pixels["order"] == "bgr" if is_imitated else pixels is None


def test_a_baseline_keeps_its_own_classes_and_is_not_given_another_crop_unasked(sandbox, photographs, timm):
    def save(folder, order, **overlay):
        net = timm.create_model(
            "test_resnet", num_classes=3, pretrained_cfg_overlay={"input_size": (3, 64, 64)} | overlay
        )
        net.fc.weight.data[:], net.fc.bias.data[:] = 0, torch.eye(3)[0][order]
        timm.models.save_for_hf(net, folder, {"label_names": [CLASSES[one] for one in order]}, safe_serialization=True)

    save("model", [0, 1, 2], crop_mode="squash")
    save("old", [2, 0, 1])
    pd.DataFrame({"file": photographs, "label": CLASSES * 10}).to_csv("test.csv", index=False)
    models = {"model": {"path": "model", "classes": CLASSES}, "baseline": {"path": "old"}}
    assert "asks for `aspect: crop`" in " ".join(sandbox.refusal(**models, data={"test": "test.csv"}).split())
    sandbox.run(1, **models, data={"test": "test.csv", "aspect": "stretch"})
    assert sandbox.verdict["checks"]["baseline:resizing"]["verdict"] == "warn"
    assert set(sandbox.cases["prediction_name"]) == {"ok"}


@pytest.mark.filterwarnings("ignore")
def test_transformers_are_mapped_at_their_last_block_in_pytorch_and_in_onnx(timm, tmp_path):
    x = np.zeros((2, 160, 160, 3), dtype=np.float32)
    vit = timm.create_model("test_vit", num_classes=5).eval()
    with pytest.raises(DntestError, match="has a spatial output"):
        as_model(vit, x).feature_layer("norm")
    torch.onnx.export(vit, (torch.zeros(2, 3, 160, 160),), file := tmp_path / "vit.onnx", dynamo=False)
    assert "blocks.5/norm1" in as_model(open_backend(ModelSettings(path=str(file))), x).feature_layer()

    sizes = {"img_size": 64, "depths": (1, 1), "num_heads": (2, 2), "embed_dim": 12, "window_size": 4}
    swin = as_model(timm.create_model("swin_tiny_patch4_window7_224", **sizes), small := x[:, :64, :64])
    assert swin.feature_maps(small, swin.feature_layer()).shape == (2, 8, 8, 24)


def test_a_hugging_face_text_classifier_scores_each_text_as_it_does_alone(sandbox, transformers):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    config = transformers.BertConfig(vocab_size=8, max_position_embeddings=24, initializer_range=0.5, **TINY, **LABELS)
    (net := transformers.BertForSequenceClassification(config).eval()).save_pretrained("model")
    with pytest.raises(DntestError, match="has no tokenizer"):
        open_backend(ModelSettings(path="model"))
    tokenizer.save_pretrained("model")
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(words[5:], length)) for length in random.permutation(40) + 1]
    with torch.no_grad():
        tokens = (tokenizer(text, truncation=True, max_length=24, return_tensors="pt") for text in texts)
        expected = np.concatenate([net(**one).logits for one in tokens])
    pd.DataFrame({"text": texts, "label": expected.argmax(axis=1)}).to_csv("test.csv", index=False)
    sandbox.run([0, 1], model={"path": "model"}, data={"kind": "texts", "test": "test.csv"})
    assert np.load(sandbox.stored("predict-test") / "outputs.npy") == pytest.approx(expected, abs=1e-4)
    assert set(sandbox.cases["label_name"]) <= set(CLASSES) and sandbox.dntest("validate", SPEC).code == 0


def test_a_folder_of_pickles_or_without_a_head_is_refused(transformers, tmp_path):
    config = transformers.ViTConfig(image_size=32, patch_size=8, **TINY)
    transformers.ViTModel(config).save_pretrained(tmp_path)
    for edit, message in (
        (lambda: None, "no classifier, detector or"),
        (
            lambda: transformers.ViTConfig(
                **config.to_dict() | {"architectures": ["ViTForImageClassification"]}
            ).save_pretrained(tmp_path),
            "would be random",
        ),
        (lambda: (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin"), "are pickles"),
    ):
        edit()
        with pytest.raises(DntestError, match=message):
            open_backend(ModelSettings(path=str(tmp_path)))


@pytest.mark.parametrize("size", [1, 4, None])
def test_a_pt2_file_gives_the_logits_and_gradients_of_its_module(size, test, tmp_path):
    nn, x = torch.nn, test.pixels[:7]
    net = nn.Sequential(
        nn.Conv2d(1, 4, 5, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(256, 10), nn.Softmax(1)
    )
    shapes = None if size else [{0: torch.export.Dim("batch", max=5)}]
    torch.export.save(
        torch.export.export(net.eval(), (torch.zeros(size or 2, 1, 28, 28),), dynamic_shapes=shapes),
        file := tmp_path / "net.pt2",
    )
    exported = as_model(open_backend(ModelSettings(path=str(file))), x)
    assert exported.head == "softmax" and not exported.meets(["activations"])
    for ours, theirs in zip(exported.gradient(x, np.sign), as_model(net, x).gradient(x, np.sign), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)

    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("net/data/constants/custom_obj_0", b"")
    with pytest.raises(DntestError, match="compiled code or pickles"):
        open_backend(ModelSettings(path=str(file)))


@pytest.mark.parametrize(("name", "layer"), [("test_resnet", "layer4.0.act2"), ("test_vit", "blocks.5.norm1")])
def test_the_maps_of_a_resnet_and_a_vit_match_the_grad_cam_package(name, layer, timm):
    pytorch_grad_cam = pytest.importorskip("pytorch_grad_cam")
    net = timm.create_model(name, num_classes=5).eval()
    x = np.random.default_rng(0).random((4, 160, 160, 3), dtype=np.float32)
    model = as_model(net, x)
    assert model.feature_layer() == layer

    def on_the_grid(tokens):
        return tokens[:, 1:].reshape(len(tokens), 10, 10, -1).permute(0, 3, 1, 2)

    oracle = pytorch_grad_cam.GradCAM(net, [net.get_submodule(layer)], on_the_grid if "vit" in name else None)
    theirs = oracle(torch.tensor(x).permute(0, 3, 1, 2), None)
    assert theirs.max() > 0.9 and GradCam().explain(x, context_of(model, x)) == pytest.approx(theirs, abs=0.02)
