"""Pretrained encoders, as tiny untrained ones in the folders that Hugging Face saves."""

import json
import os

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.data.texts import as_batch
from dntest.methods.filters.encoder import Encoder as EncoderFilter
from dntest.methods.slicers import Embedding, Words
from dntest.models.config import EncoderSettings
from dntest.models.torch import open_encoder
from dntest.testing import MethodHarness, check_method, run_method

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = TINY | {"image_size": 32, "patch_size": 8}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, words = (
        tmp_path_factory.mktemp("encoders"),
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "photo", "of", "snow", "rain"],
    )
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(words)}, model_max_length=8)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_std=[0.2, 0.3, 0.4])
    torch.manual_seed(0)
    models = {
        "dino": transformers.Dinov2Model(transformers.Dinov2Config(**VISION)),
        "bert": transformers.BertModel(transformers.BertConfig(vocab_size=10, **TINY)),
        "siglip": transformers.SiglipModel(transformers.SiglipConfig(text_config=TINY, vision_config=VISION)),
    }
    for name, model in models.items():
        for part in (model, processor, tokenizer):
            part.save_pretrained(root / name)
    return {name: EncoderSettings(path=str(root / name)) for name in models}


def test_an_image_gets_the_features_that_the_encoders_own_processor_leads_to(folders):
    images, path = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8), folders["dino"].path
    fed = transformers.AutoImageProcessor.from_pretrained(path)(list(images), return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(path)(**fed).pooler_output.detach().numpy()
    assert open_encoder(folders["dino"]).embed(images / np.float32(255)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["swin", "timm"])
def test_an_encoder_without_a_class_token_embeds_the_whole_image(family, tmp_path):
    if family == "swin":
        config = transformers.SwinConfig(image_size=32, embed_dim=8, depths=[1], num_heads=[1], window_size=4)
        transformers.SwinModel(config).save_pretrained(tmp_path)
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}, do_normalize=False).save_pretrained(tmp_path)
    else:
        timm, overlay = pytest.importorskip("timm"), {"input_size": (3, 32, 32), "crop_pct": 1.0}
        net = timm.create_model("test_resnet", pretrained_cfg_overlay=overlay)
        timm.models.save_for_hf(net, tmp_path, safe_serialization=True)
        config = json.loads((file := tmp_path / "config.json").read_text())
        file.write_text(json.dumps(config | {"model_args": {}}))  # Transformers passes `num_classes` itself.
    images = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    fed = transformers.AutoImageProcessor.from_pretrained(tmp_path)(list(images), return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(tmp_path)(**fed).pooler_output.detach().numpy()
    found = open_encoder(EncoderSettings(path=str(tmp_path))).embed(images / np.float32(255))
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_text_is_padded_to_the_positions_of_an_encoder_whose_tokenizer_states_no_length(folders, tmp_path):
    (net := transformers.AutoModel.from_pretrained(folders["siglip"].path)).save_pretrained(tmp_path)
    (tokenizer := transformers.BertTokenizer()).save_pretrained(tmp_path)
    tokens = tokenizer(["snow"], padding="max_length", max_length=64, return_tensors="pt")
    expected = net.get_text_features(**tokens).pooler_output.detach().numpy()
    found = open_encoder(EncoderSettings(path=str(tmp_path))).embed(as_batch(["snow"]))
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_hub_is_not_asked_to_convert_pickles(monkeypatch):
    def load(*arguments, **options):
        raise OSError(f"no conversion: {os.environ.get('DISABLE_SAFETENSORS_CONVERSION')}")

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", load)
    with pytest.raises(DntestError, match="no conversion: 1"):
        open_encoder(EncoderSettings(name="team/pickled"))


def test_a_text_gets_the_same_features_whatever_it_is_padded_to(folders):
    embed = open_encoder(folders["bert"]).embed
    alone, padded = embed(as_batch(["snow"])), embed(as_batch(["snow", "a photo of rain " * 9]))
    assert padded[0] == pytest.approx(alone[0], abs=1e-5) and padded[1] != pytest.approx(alone[0], abs=1e-2)


def test_slicers_with_an_encoder_need_no_model(folders, test):
    check_method(Embedding(encoder=folders["dino"]), *test.first(50))
    words = Words(encoder=folders["siglip"].model_copy(update={"size": 16}), words=["snow", "rain"])
    check_method(words, *test.first(50))
    assert run_method(words, *test.first(50)).sum(axis=1) == pytest.approx([23, 17, 12] * 2, abs=1)


def test_an_encoder_of_the_wrong_kind_is_refused(folders, test, tmp_path):
    with pytest.raises(DntestError, match="cannot embed texts"):
        run_method(Words(encoder=folders["dino"], words=["snow"]), *test.first(2))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    with pytest.raises(DntestError, match=r"cannot be loaded.*safetensors"):
        open_encoder(EncoderSettings(path=str(tmp_path)))


def test_the_filter_scores_a_case_higher_if_it_shows_another_class_or_none(folders, train, test, monkeypatch):
    """The pixels stand in for the embedding, since the tiny encoder's weights are random."""
    check_method(method := EncoderFilter(encoder=folders["dino"]), *train.first(50))
    monkeypatch.setattr(type(open_encoder(folders["dino"])), "embed", lambda _, images: images.reshape(len(images), -1))
    context, x, y = MethodHarness(method, *train.first(600), None).fitted(), test.first(100).pixels, test.y[:100]
    right, relabelled = (method.score_labelled(x, labels, context) for labels in (y, (y + 1) % 10))
    assert np.median(right) < 0.5 and np.median(relabelled) > 1 and np.median(method.score(1 - x, context)) > 1
    assert (method.score(x, context) <= right).all()


def test_the_filter_drops_cases_that_no_longer_show_their_class_from_a_gate(folders, sandbox, monkeypatch):
    monkeypatch.setattr(type(open_encoder(folders["dino"])), "embed", lambda _, images: images.reshape(len(images), -1))
    generators = {"same": {"method": "original"}, "turned": {"method": "rotation", "degrees": 180}}
    filters = {"realistic": {"method": "encoder", "encoder": {"path": folders["dino"].path}, "keep": 0.95}}
    sandbox.run(
        generators=generators, filters=filters, gates={"turned": {"suite": "turned", "min": 0.01, "min_kept": 0.1}}
    )
    suites = sandbox.metrics["suites"]
    assert suites["same"]["kept"] > 175 and suites["turned"]["kept"] < 130
    assert sandbox.verdict["gates"]["turned"]["value"] > suites["turned"]["accuracy_all"] + 0.15
