"""Modules as people really hand them over are copied whole, and the original is never run or changed."""

import copy
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import dntest
from dntest.core.errors import DntestError
from dntest.methods.explainers.gradcam import GradCam
from dntest.models.config import ModelSettings
from dntest.models.loading import as_backend, open_backend
from dntest.models.tensorflow import start_tensorflow
from dntest.tasks import Detection
from tests.support import as_model, context_of

torch = pytest.importorskip("torch", reason="the extra `torch` is not installed")
prune = pytest.importorskip("torch.nn.utils.prune")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
X = np.random.default_rng(0).random((8, 8, 8, 3), dtype=np.float32)
SHARED = {}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.5))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(144, 3))

    def forward(self, x):
        return self.head(self.body(x))


def decorated(net):
    net.forward = torch.autocast("cpu", enabled=False)(net.forward)


def with_lambda(net):
    net.forward = lambda x: net.head(net.body(x))


def with_default(net):
    net.forward = partial(lambda head, x, body=net.body: head(body(x)), net.head)


def with_global(net):
    exec("net.forward = lambda x: net.head(net.body(x))", {"net": net})


def with_hook(net):
    net.features = {}
    net.body.register_forward_hook(lambda module, inputs, output: net.features.update(last=output))
    net.head.register_forward_pre_hook(lambda module, inputs: net.features["last"])


def pruned(net):
    prune.identity(net.head[1], "weight")


def weight_normed(net):
    nn.utils.weight_norm(net.body[0])


def with_cached_graph(net):
    net.last = 2 * net.head[1].weight


@pytest.mark.parametrize(
    "change", [decorated, with_lambda, with_default, with_global, with_hook, pruned, weight_normed, with_cached_graph]
)
def test_a_changed_module_gives_what_the_plain_one_gives_and_is_left_alone(change):
    change(net := Net())
    before, plain, model = copy.deepcopy(net.state_dict()), as_model(Net(), X), as_model(net, X)
    maps = [GradCam().explain(X, context_of(one, X)) for one in (model, plain)]
    assert maps[1].any() and maps[0] == pytest.approx(maps[1], abs=1e-4)
    assert model.thinned(X, 1) == pytest.approx(plain.thinned(X, 1), abs=1e-5)

    (twin := model.copy()).network.start_training(0.1)(X, np.ones_like)
    assert np.abs(twin.predict(X) - plain.predict(X)).max() > 0.1
    assert net.training and all(torch.equal(one, before[key]) for key, one in net.state_dict().items())
    net.load_state_dict({key: 0 * one for key, one in before.items()})
    assert model.predict(X) == pytest.approx(plain.predict(X), abs=1e-5)


def test_a_module_that_calls_its_original_is_refused_before_that_runs():
    class Global(Net):
        def forward(self, x):
            return self.head(SHARED["net"].body(x))

    net = SHARED["net"] = Global()
    with pytest.raises(DntestError, match="calls the original's Sequential"):
        as_model(net, X)
    assert net.body[1].num_batches_tracked == 0


def test_compare_runs_copies_of_modules_on_images_and_on_rows_of_numbers():
    with_lambda(net := Net())
    labels = as_model(Net(), X).predict(X).argmax(axis=1)
    result = dntest.compare(net, Net(), labels, inputs=X)
    assert not result.cases["error"].any() and net.training and net.body[1].num_batches_tracked == 0
    rows = np.eye(3, dtype=np.float32)[labels]
    assert not dntest.compare(nn.Dropout(0.9), nn.Identity(), labels, inputs=rows).cases["error"].any()


@pytest.mark.slow
@pytest.mark.parametrize("part", ["whole", "body", "forward"])
def test_a_compiled_module_has_dropout_and_maps(part, tmp_path):
    net, plain, compiled = Net(), as_model(Net(), X), partial(torch.compile, backend="eager")
    if part != "whole":
        setattr(net, part, compiled(getattr(net, part)))
    model = as_model(compiled(net) if part == "whole" else net, X)
    assert model.thinned(X, 1) == pytest.approx(plain.thinned(X, 1), abs=1e-5)
    assert GradCam().explain(X, context_of(model, X)) == pytest.approx(GradCam().explain(X, context_of(plain, X)))
    model.network.save(tmp_path / "repaired")
    net.load_state_dict(torch.load(tmp_path / "repaired.pt", weights_only=True))


def test_a_scripted_module_gives_gradients_and_init_writes_it_a_spec(sandbox):
    torch.jit.script(Net()).save("net.pt")
    model, plain = as_model(torch.jit.load("net.pt"), X), as_model(Net(), X)
    for ours, theirs in zip(model.gradient(X, np.sign), plain.gradient(X, np.sign), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    with pytest.raises(DntestError, match="which a TorchScript module does not give"):
        model.require(["layers"])

    Path("scripted.py").write_text("import torch\n\ndef load(path):\n    return torch.jit.load(path)\n")
    images = np.random.default_rng(1).random((120, 8, 8, 3), dtype=np.float32)
    np.savez("images.npz", x=images, y=plain.predict(images).argmax(axis=1))
    settings = ("--set", "model.load=scripted:load", "--set", "model.pixels=0-1")
    done = sandbox.dntest("init", "--model", "net.pt", "--test", "images.npz", "--spec", "first.yaml", *settings)
    assert done.code == 0 and "100.00%" in done.text


def test_training_a_scripted_module_leaves_the_original_without_gradients():
    model = as_model(net := torch.jit.script(Net()), X)
    before = model.predict(X)
    model.network.start_training(0.1)(X, np.ones_like)
    assert np.abs(model.predict(X) - before).max() > 0.1 and all(weight.grad is None for weight in net.parameters())


def test_the_layers_around_a_scripted_part_are_found():
    net = Net()
    net.body = torch.jit.script(net.body)
    model, plain = as_model(net, X), as_model(Net(), X)
    assert model.traces(X, model.trace_layer()).values == pytest.approx(plain.traces(X, plain.trace_layer()).values)


def test_dropout_that_changes_nothing_is_refused():
    as_model(net := Net(), X).require(["dropout"])
    net.auxiliary, net.body[3] = net.body[3], nn.Identity()
    with pytest.raises(DntestError, match="changes none of its outputs"):
        as_model(net, X).require(["dropout"])


def test_half_precision_trains_as_single_precision_does():
    models = [as_model(net, X) for net in (Net().half(), Net())]
    for model in models:
        step = model.network.start_training(1e-3)
        for _ in range(4):
            step(X, lambda outputs: outputs * np.float32([1, 0, 0]))
    assert models[0].predict(X) == pytest.approx(models[1].predict(X), abs=0.02)


def test_a_member_of_an_ensemble_does_not_keep_pruned_weights():
    pruned(net := Net())
    (backend := as_backend(net)).reset(np.random.default_rng(0))
    assert (backend.module.head[1].weight_orig != net.head[1].weight_orig).float().mean() > 0.9


def test_a_detector_that_caches_a_tensor_keeps_its_gradients():
    class Caching(nn.Module):
        strides = None

        def forward(self, x):
            self.strides = torch.tensor([8, 8, 4, 4, 1.0])[:, None] if self.strides is None else self.strides
            return x.flatten(1)[:, :100].reshape(-1, 5, 20) * self.strides

    task = Detection()
    assert as_model(Caching(), X, task).gradient(X, task.gradients.focus).gradient.max() == 1


class Normalising(Net):
    def __init__(self, device=None):
        super().__init__()
        self.mean, self.scales, self.names_device = torch.ones(3, 1, 1), [torch.ones(3, 1, 1)], device

    def forward(self, x):
        ramp = torch.arange(8, device=x.device) if self.names_device else torch.arange(8)
        return super().forward((x - self.mean) * self.scales[0] + ramp)


@pytest.mark.parametrize("kind", ["module", "pt2"])
def test_every_tensor_goes_to_the_stated_device(kind, tmp_path, monkeypatch):
    """The device `meta` stands in for a GPU. It holds no values, so the test reads where the outputs lie."""
    monkeypatch.setattr("dntest.models.torch.module_backend._to_numpy", lambda tensor: tensor)
    net, file = Normalising(kind == "pt2").eval(), tmp_path / "net.pt2"
    if kind == "pt2":
        torch.export.save(torch.export.export(net, (torch.zeros(2, 3, 8, 8),)), file)
    monkeypatch.setattr("dntest.models.loading._call_loader", lambda *_: net)
    settings = ModelSettings(path=str(file), load="toys:net" if kind == "module" else None)
    for device in ("meta", "cpu"):
        backend = open_backend(settings.model_copy(update={"device": device}))
        assert backend.forward(X).device.type == backend.clone().forward(X).device.type == device
    assert net.mean.device.type == net.head[1].weight.device.type == "cpu"
    with pytest.raises(DntestError, match="cannot use the device 'cuda:99'"):
        open_backend(settings.model_copy(update={"device": "cuda:99"}))


def test_a_module_stays_on_the_accelerator_that_its_loader_chose():
    assert as_backend(Net().to("meta")).module.head[1].weight.device.type == "meta"


@pytest.mark.slow
def test_a_backend_that_cannot_obey_a_device_says_so_and_a_baseline_may_opt_out(sandbox, lenet_file):
    Path("flat.py").write_text(
        "from torch import nn\n\ndef load():\n    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))\n"
    )
    model = {"path": None, "load": "flat:load", "pixels": "0-1", "device": "cpu"}
    baseline = {"path": str(lenet_file), "load": None}
    assert "where a Keras model runs" in " ".join(sandbox.refusal(model=model, baseline=baseline).split())
    sandbox.run([0, 1], model=model, baseline=baseline | {"device": None})
    assert sandbox.metrics["baseline"]["suites"]["test"]["accuracy"] > 0.7


def test_tensorflow_is_told_to_take_memory_as_it_needs_it(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    start_tensorflow.__wrapped__()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
