"""A PyTorch module with the weights of the example's LeNet-5 gives what Keras gives."""

import copy
from pathlib import Path

import numpy as np
import pytest

from dntest.core.errors import DntestError
from dntest.methods.explainers.gradcam import GradCam, GradCamPlusPlus, ScoreCam
from dntest.methods.generators.attacks.deepfool import DeepFool
from dntest.methods.generators.attacks.pgd import Bim
from dntest.testing import run_method
from tests.exports import LENET, torch_twin
from tests.support import as_model, context_of

torch = pytest.importorskip("torch", reason="the extra `torch` is not installed")
nn, functional = torch.nn, torch.nn.functional


@pytest.fixture
def twin(lenet):
    return torch_twin(lenet)


def test_equal_weights_give_the_logits_features_and_maps_of_keras(twin, lenet, test):
    x = test.pixels[:6]
    models = as_model(twin, x), as_model(lenet, x)
    weights = np.random.default_rng(0).random((6, 3, 10), dtype=np.float32)

    def results(model):
        layers = [model.trace_layer(), *model.neuron_layers()]
        return [
            model.predict(x),
            model.jacobian(x, weights),
            model.traces(x, *layers, scaled=True).values,
            *model.trace_gradient(x, layers, lambda outputs, traces: (weights[:, 0], traces)),
            *model.neuron_layers().values(),
            *(cam.explain(x, context_of(model, x)) for cam in (GradCam(), GradCamPlusPlus(), ScoreCam())),
        ]

    for ours, theirs in zip(*map(results, models), strict=True):
        assert np.abs(theirs).max() > 0
        np.testing.assert_allclose(ours, theirs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("attack", [Bim(epsilon=0.08), DeepFool(epsilon=1.2)], ids=lambda attack: attack.method)
def test_attacks_break_the_same_sources_as_in_keras(attack, twin, lenet, test):
    few = test.first(60)
    ours, theirs = (lenet(run_method(attack, *few, model)).numpy().argmax(axis=1) != few.y for model in (twin, lenet))
    assert 10 < theirs.sum() < 55 and (ours != theirs).sum() <= 1


def test_the_users_module_keeps_its_mode_and_weights(twin, test):
    before, model = copy.deepcopy(twin.state_dict()), as_model(twin, test.pixels)
    model.network.start_training(0.1)(test.pixels[:8], np.ones_like)
    model.network.reset(np.random.default_rng(0))
    assert twin.training and all(torch.equal(one, before[key]) for key, one in twin.state_dict().items())


@pytest.mark.slow
def test_a_spec_compares_it_with_keras_and_trains_copies_of_it(sandbox, twin, lenet_file):
    Path("nets.py").write_text(LENET)
    torch.save(twin.state_dict(), "lenet.pt")
    attack = {"method": "fgsm", "epsilon": 0.1, "count": 100}
    sandbox.run(
        model={"path": "lenet.pt", "load": "nets:load", "pixels": "0-1"},
        baseline={"path": str(lenet_file), "load": None},
        generators={"attacked": attack, "lessons": attack | {"sources": "train", "count": 600}},
        uncertainty={"ensemble": {"members": 2, "epochs": 12}, "dropout": {"samples": 3}, "flipout": {"samples": 2}},
        prioritizers={name: {"method": "dissent", "using": name} for name in ("ensemble", "dropout", "flipout")},
        repair={"arms": {"any": {"suites": "lessons"}}},
        gates={"attack": {"suite": "attacked", "metric": "robustness", "max_drop": 0.05}},
    )
    metrics = sandbox.metrics
    assert sandbox.verdict["verdict"] == "pass" and metrics["suites"]["test"]["agreement"] == 1
    for members in metrics["uncertainty"].values():
        assert min(one["accuracy"] for one in members.values()) > 0.7
    fixed = {name: arm["fixed"]["attacked"] for name, arm in metrics["repair"]["arms"].items()}
    assert fixed["any"] > fixed["control"] + 0.1
    twin.load_state_dict(torch.load(sandbox.results / "repair/any.pt", weights_only=True))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_attack_on_the_module_is_replayed_on_its_onnx_export(sandbox, twin):
    pytest.importorskip("onnxruntime")
    Path("nets.py").write_text(LENET)
    torch.save(twin.state_dict(), "lenet.pt")
    torch.onnx.export(twin.eval(), (torch.zeros(1, 1, 28, 28),), "lenet.onnx", dynamo=False)
    sections = {"model": {"path": "lenet.onnx", "pixels": "0-1"}, "baseline": {"path": "lenet.pt", "load": "nets:load"}}
    attack = {"method": "pgd", "epsilon": 0.1, "steps": 5, "count": 200}
    assert "set `against`" in " ".join(sandbox.refusal(**sections, generators={"attacked": attack}).split())

    sections["generators"] = {"attacked": attack | {"against": "baseline"}}
    gate = {"suite": "attacked", "max_drop": 0.03}
    assert "Gate its `agreement`" in " ".join(sandbox.refusal(**sections, gates={"attack": gate}).split())
    sandbox.run(**sections, gates={"clean": {"max_drop": 0.03}, "attack": gate | {"metric": "agreement"}})
    attacked = sandbox.metrics["suites"]["attacked"]
    assert sandbox.verdict["verdict"] == "pass" and attacked["agreement"] == 1 and attacked["robustness"] < 0.75


class Residual(nn.Module):
    """Written with plain functions and an in-place sum, as many models are. Its branch has the channels last."""

    def __init__(self):
        super().__init__()
        self.stem, self.mix = nn.Conv2d(1, 6, 4, 4), nn.Linear(6, 6)
        self.pool, self.hidden, self.scores = nn.AdaptiveAvgPool2d(1), nn.Linear(6, 8), nn.Linear(8, 10)

    def features(self, x):
        x = self.stem(x)
        x += self.mix(x.permute(0, 2, 3, 1).clone()).permute(0, 3, 1, 2)
        return functional.relu(x)

    def logits(self, maps):
        return self.scores(functional.relu(self.hidden(self.pool(maps).flatten(1))))

    def forward(self, x):
        return functional.log_softmax(self.logits(self.features(x)), dim=1)


def test_plain_functions_hide_neither_the_logits_nor_the_features(test):
    torch.manual_seed(0)
    net, x = Residual(), test.pixels[:4]
    model, maps = as_model(net, x), net.features(torch.tensor(x).permute(0, 3, 1, 2))
    assert model.predict(x) == pytest.approx(net.logits(maps).detach().numpy(), abs=1e-5)
    assert (model.feature_layer(), model.trace_layer()) == ("pool:input", "scores:input")
    assert model.feature_maps(x, "pool:input") == pytest.approx(maps.permute(0, 2, 3, 1).detach().numpy(), abs=1e-5)
    assert model.feature_maps(x, model.feature_layer("mix")).shape == (4, 7, 7, 6)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(1, 8, (4, 7), (4, 7)), nn.Parameter(torch.randn(1, 1, 8))
        self.norm, self.attention = nn.LayerNorm(8), nn.MultiheadAttention(8, 2, batch_first=True)
        self.last, self.scores = nn.LayerNorm(8), nn.Linear(8, 10)

    def forward(self, x):
        tokens = torch.cat([self.token.expand(len(x), 1, 8), self.patches(x).flatten(2).transpose(1, 2)], dim=1)
        normal = self.norm(tokens)
        return self.scores(self.last(tokens + self.attention(normal, normal, normal)[0])[:, 0])


def test_a_transformer_is_mapped_where_its_patches_still_matter(test):
    torch.manual_seed(0)
    model = as_model(Transformer(), test.pixels)
    features = model.features(test.pixels[:2], model.feature_layer(), np.ones_like)
    assert model.feature_layer() == "norm" and features.maps.shape == (2, 7, 4, 8) and features.gradient.all()


def test_a_squeezed_output_keeps_its_batch_axis(test):
    class Binary(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1)).squeeze()

    model = as_model(Binary(784, 1), test.pixels)
    assert model.predict(test.pixels[:1]) == pytest.approx(model.predict(test.pixels[:3])[:1], abs=1e-5)


def test_a_module_that_cannot_serve_says_why(twin, test):
    with pytest.raises(DntestError, match=r"failed on a batch of shape \(16, 1, 20, 20\).*`size`"):
        as_model(twin, test.pixels[:, :20, :20])
    with pytest.raises(DntestError, match="frozen"):
        as_model(twin.requires_grad_(False), test.pixels).require(["training"])
