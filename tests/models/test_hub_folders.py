"""Small random models, saved by timm, Hugging Face and `torch.export`, give what their own libraries give."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from ruamel.yaml import YAML

from dntest.core.errors import DntestError
from dntest.data.texts import PAIR, as_batch
from dntest.methods.explainers.gradcam import GradCam
from dntest.models.config import RESIZING_KEYS, ModelSettings
from dntest.models.loading import open_backend
from tests.support import as_model, context_of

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


def test_init_writes_no_resizing_for_a_folder(sandbox, photographs, timm):
    overlay = {"input_size": (3, 64, 64), "crop_pct": 0.9, "interpolation": "bicubic"}
    net = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=overlay).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    batch = torch.stack([transform(Image.open(file)) for file in photographs])
    with torch.no_grad():
        net.fc.bias -= net(batch).mean(dim=0)
        labels = np.array(CLASSES)[net(batch).argmax(dim=1)]
    timm.models.save_for_hf(net, "model", {"label_names": CLASSES}, safe_serialization=True)
    pd.DataFrame({"file": photographs, "label": labels}).to_csv("test.csv", index=False)

    done = sandbox.dntest("init", "--model", "model", "--test", "test.csv", "--spec", "specs/first.yaml")
    spec = YAML(typ="safe").load(Path("specs/first.yaml"))
    assert not {*spec["model"], *spec["data"]} & {"pixels", *RESIZING_KEYS}
    assert "100.00% on 30 test inputs" in done.text


def test_a_baseline_keeps_its_own_classes_and_its_own_crop(sandbox, photographs, timm):
    def save(folder, classes, **config):
        net = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=config).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
        batch = torch.stack([transform(Image.open(file)) for file in photographs])
        with torch.no_grad():
            net.fc.bias -= net(batch).mean(dim=0)
            timm.models.save_for_hf(net, folder, {"label_names": classes}, safe_serialization=True)
            return np.array(classes)[net(batch).argmax(dim=1)]

    new = save("model", CLASSES, input_size=(3, 64, 64), crop_mode="squash")
    old = save("old", CLASSES[::-1], input_size=(3, 48, 48), crop_pct=0.6)
    pd.DataFrame({"file": photographs, "label": old}).to_csv("test.csv", index=False)
    sandbox.run([0, 1], model={"path": "model"}, baseline={"path": "old"}, data={"test": "test.csv"})
    assert sandbox.metrics["baseline"]["suites"]["test"]["accuracy"] == 1
    assert sandbox.metrics["suites"]["test"]["accuracy"] == pytest.approx((new == old).mean(), abs=1e-3)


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


TEXT = {"vocab_size": 8, "initializer_range": 0.5, **LABELS}
GPT = TEXT | {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 24, "bos_token_id": 2, "eos_token_id": 3}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]


@pytest.mark.parametrize("are_pairs", [False, True])
@pytest.mark.parametrize(
    ("family", "config", "options", "length"),
    [
        ("Bert", TEXT | TINY | {"max_position_embeddings": 24}, {}, 24),
        ("Roberta", TEXT | TINY | {"max_position_embeddings": 25, "pad_token_id": 0}, {}, 24),
        ("XLNet", TEXT | {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}, {}, 512),
        ("GPT2", GPT, {"pad_token": None}, 24),
        ("GPT2", GPT | {"pad_token_id": 0}, {"padding_side": "left"}, 24),
    ],
)
def test_a_text_classifier_scores_each_text_as_it_does_alone(
    family, config, options, length, are_pairs, transformers, tmp_path
):
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}, **options)
    net = getattr(transformers, f"{family}ForSequenceClassification")(
        getattr(transformers, f"{family}Config")(**config)
    )
    net.eval().requires_grad_(False).save_pretrained(tmp_path)
    with pytest.raises(DntestError, match="has no tokenizer"):
        open_backend(ModelSettings(path=str(tmp_path)))
    tokenizer.save_pretrained(tmp_path)
    random = np.random.default_rng(0)
    rows = [[" ".join(random.choice(WORDS[5:], size)) for _ in range(1 + are_pairs)] for size in (9, 40, 1, 3)]
    tokens = (tokenizer(*row, truncation=True, max_length=length, return_tensors="pt") for row in rows)
    expected, backend = (
        np.concatenate([net(**one).logits for one in tokens]),
        open_backend(ModelSettings(path=str(tmp_path))),
    )
    assert backend.forward(as_batch(map(PAIR.join, rows))) == pytest.approx(expected, abs=1e-4)
    assert backend.published.classes == CLASSES


def test_folders_obey_the_device(timm, transformers, tmp_path):
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path / "timm", safe_serialization=True)
    transformers.ViTForImageClassification(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path / "images")
    transformers.BertForSequenceClassification(transformers.BertConfig(**TEXT, **TINY)).save_pretrained(
        tmp_path / "texts"
    )
    transformers.BertTokenizer().save_pretrained(tmp_path / "texts")
    for folder in tmp_path.iterdir():
        backend = open_backend(ModelSettings(path=str(folder)).model_copy(update={"device": "meta"}))
        assert {weight.device.type for weight in backend.module.parameters()} == {"meta"}


def test_a_detector_that_only_names_its_backbone_does_not_ask_the_hub(transformers, tmp_path, monkeypatch):
    sizes = dict.fromkeys(("d_model", "encoder_ffn_dim", "decoder_ffn_dim"), 32) | {"num_queries": 4}
    config = transformers.DetrConfig(backbone="test_resnet", encoder_layers=1, decoder_layers=1, **sizes, **LABELS)
    transformers.DetrForObjectDetection(config).save_pretrained(tmp_path)
    x, settings = np.random.default_rng(0).random((2, 64, 64, 3), np.float32), ModelSettings(path=str(tmp_path))
    expected = open_backend(settings).forward(x)

    monkeypatch.setattr("transformers.backbone_utils.hf_api", lambda: pytest.fail("it asked the Hub"))
    older = json.loads((file := tmp_path / "config.json").read_text()) | {"backbone_config": None}
    older |= {"backbone": "test_resnet", "backbone_kwargs": {"in_chans": 3, "out_indices": [1, 2, 3, 4]}}
    file.write_text(json.dumps(older | {"use_timm_backbone": True}))
    assert open_backend(settings).forward(x) == pytest.approx(expected)
    file.write_text(json.dumps(older | {"use_timm_backbone": False}))
    with pytest.raises(DntestError, match="only names its backbone"):
        open_backend(settings)


def test_a_pt2_file_of_a_hugging_face_model_loads_in_a_new_process(transformers, tmp_path):
    net = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, patch_size=8, **TINY)).eval()
    batch = torch.ones(2, 3, 16, 16)
    torch.export.save(torch.export.export(net, (), {"pixel_values": batch}), tmp_path / "vit.pt2")
    code = (
        "import numpy, dntest.models.loading as loading;"
        "print(*loading.open_backend(loading.ModelFile(path='vit.pt2')).forward(numpy.ones((1, 16, 16, 3)))[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert [*map(float, printed.split())] == pytest.approx(net(batch).logits[0].tolist(), abs=1e-5)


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
