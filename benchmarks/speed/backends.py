"""How fast each backend is through `Model`, against its bare framework on a batch that is already preprocessed.

PyTorch and ONNX run timm's ResNet-18, and TFLite Keras' MobileNetV2, all at 224 x 224 and with random weights.
"""

import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import timm
import torch
from ai_edge_litert.interpreter import Interpreter

from benchmarks.frameworks import keras, tf
from benchmarks.speed.peers import row
from benchmarks.speed.races import Race
from dntest.data.images import ImageModality
from dntest.models.config import ModelSettings
from dntest.models.loading import as_backend, open_backend
from dntest.models.model import Model
from dntest.tasks import Classification

FORM = ImageModality(shape=(224, 224, 3))
IMAGES = np.random.default_rng(0).random((2 * FORM.batch_size, *FORM.shape), dtype=np.float32)
SETTINGS = ModelSettings.model_validate({"pixels": {"mean": 127.5, "std": 127.5}})
FED = 2 * IMAGES - 1
BATCHES = np.split(np.ascontiguousarray(FED.transpose(0, 3, 1, 2)), 2)


def race(ours, theirs):
    return Race(len(IMAGES), ours, [theirs], lambda *both: f"Differ by {np.abs(np.subtract(*both)).max():.0e}")


def model_of(backend):
    return Model(backend, SETTINGS, FORM, IMAGES[:2], Classification())


def races(folder):
    net = timm.create_model("resnet18").eval()
    model = model_of(as_backend(net))

    @torch.inference_mode()
    def predict():
        return np.concatenate([net(torch.from_numpy(batch)) for batch in BATCHES])

    def gradient(batch):
        x = torch.from_numpy(batch).requires_grad_()
        return 2 * torch.autograd.grad(net(x).sum(), x)[0].permute(0, 2, 3, 1).numpy()

    def our_gradients():
        return [model.gradient(batch, np.ones_like).gradient for batch in np.split(IMAGES, 2)]

    yield "PyTorch, prediction", race(partial(model.predict, IMAGES), predict)
    yield "PyTorch, input gradients", race(our_gradients, lambda: list(map(gradient, BATCHES)))

    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "dynamo": False}
        torch.onnx.export(net, (torch.zeros(2, 3, 224, 224),), file := folder / "net.onnx", **options)
    session, model = onnxruntime.InferenceSession(file), model_of(open_backend(ModelSettings(path=str(file))))
    bare = lambda: np.concatenate([session.run(None, {"x": batch})[0] for batch in BATCHES])  # noqa: E731
    yield "ONNX, prediction", race(partial(model.predict, IMAGES), bare)

    mobile = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    (file := folder / "net.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(mobile).convert())
    interpreter, model = Interpreter(str(file)), model_of(open_backend(ModelSettings(path=str(file))))
    interpreter.allocate_tensors()
    first, last = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def invoke(image):
        interpreter.set_tensor(first, image[None])
        interpreter.invoke()
        return interpreter.get_tensor(last)[0]

    yield "TFLite, prediction", race(partial(model.predict, IMAGES), lambda: list(map(invoke, FED)))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for name, one in races(Path(scratch)):
            print(row(name, one), flush=True)
