"""Image files reach the model as Keras would feed them."""

import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from dntest.core.errors import DntestError
from dntest.data.config import ReadOptions
from dntest.data.formats import images as image_files
from dntest.data.images import ImageModality
from dntest.data.readers import FileReader
from tests.photographs import save_photographs
from tests.support import save_images


def read(files, shape, exif="ignore", is_export=False, **resizing):
    form, reading = ImageModality(shape=shape, **resizing), ReadOptions(exif=exif, **resizing)
    return FileReader([str(file) for file in files], reading, np.full(len(files), is_export)).read(
        np.arange(len(files)), form
    )


def by_keras(keras, folder, shape, **options):
    colours = "rgb" if shape[2] == 3 else "grayscale"
    options |= {"image_size": shape[:2], "color_mode": colours, "shuffle": False, "verbose": False, "labels": None}
    return np.asarray(next(iter(keras.utils.image_dataset_from_directory(folder, **options))))


def save_noise(folder, suffix=".png", shapes=((61, 150), (113, 47), (40, 40)), **options):
    files = [folder / f"{index}{suffix}" for index in range(len(shapes))]
    for file, shape in zip(files, shapes, strict=True):
        Image.fromarray(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)).save(file, **options)
    return files


@pytest.mark.parametrize("resize", ["bilinear", "nearest"])
@pytest.mark.parametrize("shape", [(224, 224, 3), (97, 131, 3), (28, 28, 1)])
def test_pixels_equal_those_of_keras(shape, resize, keras, test, tmp_path):
    files = sorted(save_photographs(tmp_path, *test.first(6)))
    theirs = by_keras(keras, tmp_path, shape, interpolation=resize)
    assert np.isclose(255 * read(files, shape, resize=resize), theirs, atol=0.01).mean() > 0.98


@pytest.mark.parametrize("resize", ["bilinear", "area", "bicubic"])
@pytest.mark.parametrize("aspect", ["stretch", "crop", "pad"])
def test_every_interpolation_and_aspect_equals_keras_on_noise(resize, aspect, keras, tmp_path):
    files, options = save_noise(tmp_path), {} if aspect == "stretch" else {f"{aspect}_to_aspect_ratio": True}
    theirs = by_keras(keras, tmp_path, (80, 64, 3), interpolation=resize, **options)
    assert np.abs(255 * read(files, (80, 64, 3), resize=resize, aspect=aspect) - theirs).max() < 0.01


@pytest.mark.parametrize("resize", ["bilinear", "bicubic"])
def test_the_pillow_loader_resizes_the_shorter_side_and_then_crops(resize, tmp_path):
    (file,) = save_noise(tmp_path, ".jpg", [(300, 451)])
    theirs = Image.open(file).resize((384, 256), Image.Resampling[resize.upper()]).crop((80, 16, 304, 240))
    ours = read([file], (224, 224, 3), resize=resize, aspect="crop", crop_fraction=0.875, loader="pillow")
    assert np.array_equal(np.rint(255 * ours[0]), theirs)


def test_a_pinned_case_is_not_cropped_twice(tmp_path):
    files, cropping = save_noise(tmp_path, shapes=[(40, 40)]), {"aspect": "crop", "crop_fraction": 0.5}
    whole = read(files, (40, 40, 3))
    assert np.array_equal(read(files, (40, 40, 3), is_export=True, **cropping), whole)
    assert not np.allclose(read(files, (40, 40, 3), **cropping), whole, atol=0.1)


def test_a_colour_png_with_a_gamma_turns_grey_as_in_keras(keras, tmp_path):
    (chunks := PngImagePlugin.PngInfo()).add(b"sRGB", b"\0")
    files = save_noise(tmp_path, shapes=[(40, 40)], pnginfo=chunks)
    assert np.abs(255 * read(files, (40, 40, 1)) - by_keras(keras, tmp_path, (40, 40, 1))).max() < 0.01


def test_files_with_faults_that_keras_overlooks_are_read_but_a_truncated_one_is_not(keras, tmp_path):
    (jpeg,), chunks = save_noise(tmp_path, ".jpg", [(40, 40)]), PngImagePlugin.PngInfo()
    content = jpeg.read_bytes()
    (tmp_path / "1.jpg").write_bytes(content.replace(b"\xff\xdb", b"stray\xff\xdb", 1))
    (tmp_path / "2.jpg").write_bytes(content.replace(b"JFIF\0\x01", b"JFIF\0\x02", 1))
    Image.open(jpeg).save(tmp_path / "3.jpg", exif=b"Exif\0\0damaged", dpi=(72, 72))
    Image.open(jpeg).save(tmp_path / "4.png", exif=b"Exif\0\0damaged")
    (tmp_path / "6.jpg").write_bytes(content[:-2] + bytes(9) + content[-2:])
    chunks.add_text("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    Image.open(jpeg).save(tmp_path / "5.png", pnginfo=chunks)
    ours = read(sorted(tmp_path.iterdir()), (40, 40, 3))
    gaps = np.abs(255 * ours - by_keras(keras, tmp_path, (40, 40, 3))).max(axis=(1, 2, 3))
    assert (gaps < [0.01, 8, 8, 0.01, 0.01, 0.01, 0.01]).all()  # Pillow decodes the two with a faulty header.

    jpeg.write_bytes(content[:-300])
    with pytest.raises(DntestError, match="truncated"):
        read([jpeg], (40, 40, 3))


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
