"""Each model is judged as it is served, by default."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from dntest.core.errors import DntestError
from dntest.methods.coverage.ngtc import Ngtc
from dntest.methods.filters import FILTERS
from dntest.methods.generators.ood_guidance import Guide
from tests.support import as_model, fitted_context
from tests.verdicts.projects import put

RANDOM = np.random.default_rng(0)
GRAINY = RANDOM.integers(256, size=(12, 64, 64), dtype=np.uint8)
SPREAD = """
import torch
class Spread(torch.nn.Module):
    def forward(self, x):
        return x.std(dim=(1, 2, 3))[:, None]
def load():
    return Spread()
def load_function():
    return lambda x: Spread()(torch.as_tensor(x)).numpy()
"""


def export(path, axis, classes=4, producer=""):
    onnx = pytest.importorskip("onnx")
    make = onnx.helper
    nodes = [
        make.make_node("Flatten", ["x"], ["f"]),
        make.make_node("MatMul", ["f", "w"], ["z"]),
        make.make_node("Softmax", ["z"], ["p"], axis=axis),
    ]
    ends = [
        [make.make_tensor_value_info(name, 1, shape)] for name, shape in (("x", ["n", 8, 8, 1]), ("p", ["n", classes]))
    ]
    weights = onnx.numpy_helper.from_array(np.eye(64, classes, dtype=np.float32), "w")
    graph = make.make_graph(nodes, "g", *ends, [weights])
    onnx.save(
        make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9, producer_name=producer), path
    )


@pytest.mark.parametrize(("axis", "classes"), [(0, 4), (1, 1)])
def test_a_softmax_that_is_not_over_the_classes_is_refused(sandbox, axis, classes):
    export("model.onnx", axis, classes)
    np.savez("test.npz", x=GRAINY[:, :8, :8], y=np.arange(12) % 2)
    assert "softmax does not run over" in sandbox.refusal(
        model={"path": "model.onnx", "pixels": "0-1"}, data={"test": "test.npz"}
    )


def test_a_pytorch_softmax_over_the_batch_or_the_width_is_refused():
    nn, inputs = pytest.importorskip("torch").nn, GRAINY[:, :8, :8, None] / np.float32(255)
    from dntest.tasks import Segmentation

    assert as_model(nn.Sequential(nn.Flatten(), nn.LogSoftmax(1)), inputs).head == "softmax"
    assert as_model(nn.Sequential(nn.Conv2d(1, 3, 1), nn.Softmax(1)), inputs, Segmentation()).head == "softmax"
    with pytest.raises(DntestError, match="softmax does not run over"):
        as_model(nn.Sequential(nn.Flatten(), nn.Softmax(0)), inputs)
    with pytest.raises(DntestError, match="softmax does not run over"):
        as_model(nn.Sequential(nn.Conv2d(1, 3, 1), nn.Softmax(-1)), inputs, Segmentation())


@pytest.mark.parametrize("load", ["nets:load", "nets:load_function"])
def test_a_pytorch_model_gets_the_pixels_of_pillow(sandbox, load):
    pytest.importorskip("torch")
    put("nets.py", SPREAD)
    put("test.csv", "file,label\n" + "".join(f"{number}.jpg,{number / 10}\n" for number in range(12)))
    for number, image in enumerate(GRAINY):
        put(f"{number}.jpg", image)
    task, data = {"method": "regression", "tolerance": 1}, {"test": "test.csv", "size": [8, 8]}
    sandbox.run((0, 1), task=task, model={"load": load, "pixels": "0-1"}, data=data)
    resized = [np.asarray(Image.open(f"{number}.jpg").resize((8, 8), Image.BILINEAR)) / 255 for number in range(12)]
    assert sandbox.cases["prediction"].tolist() == pytest.approx([image.std(ddof=1) for image in resized], abs=1e-6)


def test_each_model_is_resized_as_its_own_framework_does(sandbox):
    export("new.onnx", 1, 2, "pytorch")
    export("old.onnx", 1, 2, "tf2onnx")
    for number, image in enumerate(GRAINY):
        put(f"test/{number % 2}/{number}.png", image)
    sandbox.run(
        (0, 1), model={"path": "new.onnx", "pixels": "0-1"}, baseline={"path": "old.onnx"}, data={"test": "test"}
    )
    images = GRAINY[[int(file.stem) for file in sorted(Path("test").glob("*/*.png"))]]
    by_pillow = [np.asarray(Image.fromarray(image).resize((8, 8), Image.BILINEAR))[0, :2] / 255 for image in images]
    by_keras = images[:, 3:5].mean(axis=1).reshape(12, 8, 8)[:, :2, 3:5].mean(axis=2) / 255
    for step, expected in (("predict-test", by_pillow), ("baseline-predict-test", by_keras)):
        assert np.load(sandbox.stored(step) / "outputs.npy") == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.parametrize("form", ["yolo", "coco", "coco on the stored picture"])
def test_boxes_lie_on_the_picture_that_their_tool_showed(sandbox, form):
    upright, exif = np.zeros((32, 48), np.uint8), Image.Exif()
    upright[0:8, 8:24], exif[ExifTags.Base.Orientation] = 255, 6
    Path("data/images").mkdir(parents=True)
    Image.fromarray(np.rot90(upright)).save("data/images/0.jpg", exif=exif, quality=100)
    put("data/labels/0.txt", f"0 {16 / 48} {4 / 32} {16 / 48} {8 / 32}")
    put("data/data.yaml", "val: images\nnames: [bar]")
    size, box = ((32, 48), [8, 0, 16, 8]) if form == "coco" else ((48, 32), [0, 24, 8, 16])
    image, annotation = (
        {"id": 0, "file_name": "0.jpg", "height": size[0], "width": size[1]},
        {"image_id": 0, "category_id": 0, "bbox": box},
    )
    put("data/coco.json", {"images": [image], "annotations": [annotation], "categories": [{"id": 0, "name": "bar"}]})
    shutil.copy(Path(__file__).parents[1] / "release/user_code/bands.py", ".")
    model = {"path": "linear.npy", "load": "bands:load_detector", "pixels": "0-1"}
    sandbox.run(task="detection", model=model, data={"test": "data/data.yaml" if form == "yolo" else "data/coco.json"})
    assert sandbox.metrics["suites"]["test"]["map"] == 1


def test_a_file_that_can_run_alone_does_not_silently_inherit_the_loader_of_its_copy(sandbox):
    export("new.onnx", 1, 2)
    shutil.copy("new.onnx", "old.onnx")
    put("serving.py", "def load(path):\n    return lambda x: -x[:, 0, :2, 0]\n")
    np.savez("test.npz", x=GRAINY[:, :8, :8], y=GRAINY[:, 0, :2].argmax(axis=1))
    sections = {"model": {"path": "new.onnx", "load": "serving:load", "pixels": "0-1"}, "data": {"test": "test.npz"}}
    assert "write `load: null` under `baseline`" in sandbox.refusal(**sections, baseline={"path": "old.onnx"})
    done = sandbox.run(1, **sections, baseline={"path": "old.onnx", "load": None}, gates={"clean": {"max_drop": 0.1}})
    assert sandbox.verdict["gates"]["clean"]["drop"] == 1 and "itself" not in done.text


def test_methods_that_mislead_shape_nothing_by_default():
    assert not FILTERS["vae"]().drop and not FILTERS["pixelcnn"]().drop and Guide(filter="any").weight == 0


def test_ngtc_counts_the_same_at_any_scale_of_the_outputs():
    inputs, counts = RANDOM.integers(256, size=(200, 4, 4), dtype=np.uint8), []
    for scale in (0.01, 100):
        context = fitted_context(
            Ngtc(), inputs, np.arange(200) % 3, lambda x, scale=scale: scale * (x[:, 0, :3, 0] - 2)
        )
        (coverage := Ngtc().new_map(context)).add(Ngtc().observe(inputs[..., None] / np.float32(255), context).hits)
        counts.append(coverage.coverage)
    assert 10 < counts[0] == counts[1] < 100
