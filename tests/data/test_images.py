"""Image files reach the model as Keras would feed them."""

import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from dntest.data.config import ReadOptions
from dntest.data.formats import images as image_files
from dntest.data.images import ImageModality
from dntest.data.readers import FileReader
from tests.photographs import save_photographs
from tests.support import save_images


def read(files, shape, **reading):
    form = ImageModality(shape=shape, resize=reading.get("resize", "bilinear"))
    return FileReader([str(file) for file in files], ReadOptions(**reading)).read(np.arange(len(files)), form)


@pytest.mark.parametrize("resize", ["bilinear", "nearest"])
@pytest.mark.parametrize("shape", [(224, 224, 3), (97, 131, 3), (28, 28, 1)])
def test_pixels_equal_those_of_keras(shape, resize, keras, test, tmp_path):
    files = sorted(save_photographs(tmp_path, *test.first(6)))
    colours = "rgb" if shape[2] == 3 else "grayscale"
    options = {"image_size": shape[:2], "color_mode": colours, "interpolation": resize, "shuffle": False}
    theirs, _ = next(iter(keras.utils.image_dataset_from_directory(tmp_path, verbose=False, **options)))
    assert np.isclose(255 * read(files, shape, resize=resize), theirs, atol=0.01).mean() > 0.98


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "png"), ("P", "gif"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "jpeg"), ("RGB", "bmp")]
)
def test_every_mode_under_a_wrong_extension(mode, kind, test, tmp_path):
    Image.fromarray(test.x[0]).convert(mode).save(tmp_path / "digit.jpg", kind, quality=100)
    pixels = read([tmp_path / "digit.jpg"], (28, 28, 3))[0]
    assert pixels == pytest.approx(test.pixels[0].repeat(3, axis=2), abs=0.02)


def test_a_sixteen_bit_ramp_stays_a_ramp(tmp_path):
    ramp = np.linspace(0, 65535, 1024).astype(np.uint16).reshape(32, 32)
    Image.fromarray(ramp).save(tmp_path / "ramp.png")
    assert read([tmp_path / "ramp.png"], (32, 32, 1))[0, ..., 0] == pytest.approx(ramp / 65535, abs=1e-6)
    cv2.imwrite(tmp_path / "colour.png", np.dstack([0 * ramp, ramp // 2, ramp]))
    assert read([tmp_path / "colour.png"], (32, 32, 3))[0, ..., 0] == pytest.approx(ramp / 65535, abs=1e-6)


def test_exif_rotation_is_ignored_and_counted(sandbox, test):
    file, tag = save_images("images", test.first(50), suffix=".jpg")[0], Image.Exif()
    tag[ExifTags.Base.Orientation] = 6
    Image.fromarray(test.x[0]).save(file, exif=tag, quality=100)
    assert read([file], (28, 28, 1))[0] == pytest.approx(test.pixels[0], abs=0.1)
    assert read([file], (28, 28, 1), exif="apply")[0] == pytest.approx(np.rot90(test.pixels[0], -1), abs=0.1)
    sandbox.run(data={"test": "images"})
    assert sandbox.verdict["checks"]["data:exif"]["files"] == [str(file)]


def test_bad_files_are_listed_at_once_and_skipped_only_on_request(sandbox, test, monkeypatch):
    files = save_images("images", test.first(50))
    files[0].write_bytes(b"")
    files[1].write_bytes(files[1].read_bytes()[:100])
    files[2].write_text("<html>Not found</html>")
    Image.new("L", (100, 100)).save(files[3])
    monkeypatch.setattr(image_files, "MAX_PIXELS", 5000)
    text = sandbox.refusal(data={"test": "images"})
    for file, cause in zip(files, ["empty", "OSError", "not an image", "larger than the limit"], strict=False):
        assert f"{file}: {cause}" in text

    sandbox.run(data={"test": "images", "unreadable": "skip"})
    assert sandbox.metrics["suites"]["test"]["cases"] == 46
    assert sandbox.verdict["checks"]["data:readable"]["files"] == [str(file) for file in files[:4]]


@pytest.mark.slow
def test_a_folder_is_never_in_memory_at_once(sandbox, test):
    """400 images of 448 x 448 are 320 MB as the model is fed them."""
    sandbox.run(data={"test": "test.npz"})  # Imports what a run needs.
    save_images("images", test.first(400))
    Path("big.py").write_text(
        "import toys\ndef load(p):\n    return lambda x, f=toys.load_linear(p): f(x[:, 8::16, 8::16])"
    )
    tracemalloc.start()
    sandbox.run(
        model={"path": "linear.npy", "load": "big:load", "pixels": "0-1"},
        data={"test": "images", "size": [448, 448]},
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120e6
