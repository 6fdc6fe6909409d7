"""The backend for a `torch.nn.Module` that takes a batch of images with the channels first."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from dntest.core.arrays import Array
from dntest.core.errors import DntestError, short_message
from dntest.core.seeding import rng_for
from dntest.models.axes import Axes
from dntest.models.backend import Backend, Capability, CotangentFn, Head, Pooling, Posterior, TrainStep, Vjp
from dntest.models.layers import INPUT, Layer
from dntest.models.torch import hooks
from dntest.models.torch.copying import choose_device, copy_module, device_of, never_running
from dntest.models.torch.flipout import LastLayerPosterior
from dntest.models.torch.outputs import as_tensor


class TorchBackend(Backend):
    """Runs a copy of the user's module. The original is never run or changed."""

    kind = "a PyTorch module"
    loader = "pillow"

    def __init__(self, module: Any, device: str | None = None) -> None:
        self.device, self._device = device, choose_device(device, device_of(module))
        self._is_moved = self._device != device_of(module)
        self.module = copy_module(module, self._device)
        self._originals = WeakSet(module.modules())
        """The user's modules, until a call has shown that the copy reaches none of them."""
        self._dtype = next((one.dtype for one in self.module.parameters() if one.is_floating_point()), torch.float32)
        first = next((one for one in self.module.modules() if isinstance(one, torch.nn.Conv2d)), None)
        self.input_shape = (None, None, 1) if first and first.in_channels == 1 else ()
        self._skips_head = False
        self._probe: Array = np.empty(0)
        self._axes: dict[str, Axes] = {}
        self._training_seeds = rng_for("training")

    def require(self, capability: Capability) -> None:
        super().require(capability)
        if capability == "dropout" and not self._dropouts:
            raise DntestError("the model has no Dropout module. Use `shifts` or `ensemble` instead.")
        if capability == "training" and not any(one.requires_grad for one in self.module.parameters()):
            raise DntestError("every parameter of the model is frozen, so nothing can be trained. Unfreeze its head.")
        if capability == "flipout":
            self._last_linear()

    def forward(self, x: Array) -> Array:
        if not len(self._probe):
            self._probe = x[:2].copy()
        with torch.no_grad():  # A tensor that the module caches in inference mode would block later gradients.
            return _to_numpy(self._call(self._to_tensor(x)))

    def expose_logits(self, x: Array) -> Head | None:
        with torch.no_grad(), hooks.HeadFinder() as finder:
            outputs = self._call(self._to_tensor(x))
        self._skips_head = finder.logits_of(outputs) is not None
        return finder.head if self._skips_head else None

    def layers(self, x: Array) -> list[Layer]:
        # With one input, a tensor without a batch axis could pass for one with it.
        batch = self._to_tensor(x[:1].repeat(2, axis=0))
        with torch.no_grad(), hooks.record_tensors(self.module) as calls, hooks.AxisFinder(batch) as finder:
            self._call(batch)
        described = list(hooks.describe(calls, batch, finder.tracker))
        self._axes = {layer.name: axes for layer, axes in sorted(described, key=lambda one: len(one[1]))}
        return [layer for layer, _ in described]

    def activations(self, x: Array, layers: Sequence[str], pooling: Pooling) -> tuple[Array, Sequence[Array]]:
        with torch.no_grad():
            outputs, tensors = self._call_with_layers(self._to_tensor(x), layers)
            return _to_numpy(outputs), [_to_numpy(self._pooled(name, tensors[name], pooling)) for name in layers]

    def vjp(self, x: Array, cotangent: CotangentFn, layers: Sequence[str] = (), wrt: str | None = None) -> Vjp:
        batch = self._to_tensor(x).requires_grad_()
        with torch.enable_grad():
            outputs, tensors = self._call_with_layers(batch, [*layers, wrt] if wrt else layers)
            targets = [outputs, *(self._pooled(name, tensors[name], "mean") for name in layers)]
            raw, *means = map(_to_numpy, targets)
            gradient = self._gradient(targets, cotangent(raw, *means), tensors[wrt] if wrt else batch)
        if wrt:
            maps, gradient = (_to_numpy(self._pooled(wrt, one, "none")) for one in (tensors[wrt], gradient))
            return Vjp(raw, [*means, maps], gradient)
        return Vjp(raw, means, _to_numpy(gradient.permute(0, 2, 3, 1)))

    def jacobian(self, x: Array, cotangents: Callable[[Array], Array], count: int) -> Array:
        """Return the same gradients as `Backend.jacobian`, from a single forward pass."""
        batch = self._to_tensor(x).requires_grad_()
        with torch.enable_grad():
            outputs = self._call(batch)
            each = cotangents(_to_numpy(outputs)).swapaxes(0, 1)
            gradients = [self._gradient([outputs], [one], batch, again=True) for one in each]
        return _to_numpy(torch.stack(gradients, dim=1).permute(0, 1, 3, 4, 2))

    def sample_dropout(self, x: Array, seed: int) -> Array:
        with ExitStack() as stack:
            for number, module in enumerate(self._dropouts):
                stack.enter_context(module.register_forward_hook(partial(_drop, rng_for(seed, number))))
            return self.forward(x)

    def clone(self, seed: int | None = None) -> Backend:
        twin = copy.copy(self)
        twin.module, twin._originals = copy_module(self.module, self._device), WeakSet(self.module.modules())
        twin._skips_head, twin._training_seeds = False, rng_for("training", seed)
        return twin

    def start_training(self, learning_rate: float) -> TrainStep:
        if self._dtype.itemsize < 4:  # Adam's epsilon and its small steps round to zero in half precision.
            self.module, self._dtype = self.module.float(), torch.float32
        optimizer = torch.optim.Adam([one for one in self.module.parameters() if one.requires_grad], learning_rate)

        def step(x: Array, loss_gradient: Callable[[Array], Array]) -> None:
            # Batch normalisation cannot train on one input, so that is doubled, and must not count twice.
            copies = 2 if len(x) == 1 else 1
            with _seeded(self._training_seeds), self._training(), torch.enable_grad():
                outputs = self._call(self._to_tensor(x.repeat(copies, axis=0)))[::copies]
                optimizer.zero_grad()
                outputs.backward(torch.tensor(loss_gradient(_to_numpy(outputs))).to(outputs))
            optimizer.step()

        return step

    def reset(self, random: np.random.Generator) -> None:
        with _seeded(random), torch.no_grad():
            for module in self.module.modules():
                trainable = [one for one in module.parameters(recurse=False) if one.requires_grad]
                trained = [weight.clone() for weight in trainable]
                if trainable and hasattr(module, "reset_parameters"):
                    module.reset_parameters()
                # Where no initialiser reaches, as behind pruning, shuffling keeps the scale and destroys the rest.
                for weight, before in zip(trainable, trained, strict=True):
                    if torch.equal(weight, before):
                        weight.copy_(weight.flatten()[torch.randperm(weight.numel())].reshape(weight.shape))

    def get_weights(self) -> list[Array]:
        return [_to_numpy(one).copy() for one in self.module.state_dict().values()]

    def set_weights(self, weights: list[Array]) -> None:
        self.module.load_state_dict(dict(zip(self.module.state_dict(), map(torch.tensor, weights), strict=True)))

    def save(self, stem: Path) -> None:
        torch.save({name: one.cpu() for name, one in self.module.state_dict().items()}, stem.with_suffix(".pt"))

    def flipout(self, scale: float, seed: int, learning_rate: float, data_size: int) -> Posterior:
        names = list(self.module.state_dict())
        return LastLayerPosterior(self, names, self._last_linear(), scale, seed, learning_rate, data_size)

    def _last_linear(self) -> str:
        """Return the name of the linear layer that gives the outputs."""
        with torch.no_grad(), hooks.record_tensors(self.module) as calls:
            outputs = self._call(self._to_tensor(self._probe))
        for name, module, tensor in calls[::-1]:
            if isinstance(module, torch.nn.Linear) and not name.endswith(INPUT) and torch.equal(tensor, outputs):
                return name
        raise DntestError("the model does not end in a linear layer. Use `uncertainty.ensemble` instead.")

    @property
    def _dropouts(self) -> list[Any]:
        return [one for one in self.module.modules() if isinstance(one, hooks.DROPOUTS) and one.p > 0]

    @contextmanager
    def _training(self) -> Iterator[None]:
        """Switch to training mode, but for frozen modules, whose batch statistics must stay as they are."""
        self.module.train()
        for module in self.module.modules():
            if (own := list(module.parameters())) and not any(one.requires_grad for one in own):
                module.eval()
        try:
            yield
        finally:
            self.module.eval()

    def _to_tensor(self, x: Array) -> Any:
        if x.dtype == object:
            raise DntestError("a PyTorch module takes no strings. Return a function that tokenizes them and runs it.")
        dtype = self._dtype if x.ndim == 4 or x.dtype.kind == "f" else None  # Token ids stay whole numbers.
        return torch.tensor((x.transpose(0, 3, 1, 2) if x.ndim == 4 else x).copy(), dtype=dtype, device=self._device)

    def _run_module(self, batch: Any) -> Any:
        return self.module(batch)

    def _surroundings(self) -> Iterator[Any]:
        """Yield the context managers within which the module is called."""
        if self._originals:
            yield never_running(self._originals)
        if self._is_moved:  # The tensors that it makes without naming a device go where it has gone.
            yield self._device
        if "torch._dynamo" in sys.modules:  # Compiled parts ignore any hook that is added after their first call.
            yield torch.compiler.set_stance("force_eager")

    def _call(self, batch: Any) -> Any:
        finder: Any = hooks.HeadFinder()
        try:
            with ExitStack() as stack:
                for manager in chain(self._surroundings(), [finder] * self._skips_head):
                    stack.enter_context(manager)
                # A copy, since a module may normalise its input in place.
                found = self._run_module(batch.clone() if batch.requires_grad else batch)
        except DntestError:
            raise
        except Exception as error:
            elsewhere = f" It was moved to {self._device}, which `device: cpu` prevents." * self._is_moved
            raise DntestError(
                f"the module failed on a batch of shape {tuple(batch.shape)} ({short_message(error)}). "
                f"If it expects another size, set its `size`.{elsewhere}"
            ) from error
        self._originals.clear()
        outputs = as_tensor(found, self.module, tuple(batch.shape[2:]), self.max_detections)
        if len(batch) == 1 and outputs.shape[:1] != (1,):  # `squeeze` has removed the batch axis too.
            outputs = outputs[None]
        return finder.logits.reshape(outputs.shape) if self._skips_head else outputs

    def _call_with_layers(self, batch: Any, layers: Sequence[str]) -> tuple[Any, dict[str, Any]]:
        if not layers:
            return self._call(batch), {}
        if not self._axes:
            self.layers(self._probe)
        with hooks.record_tensors(self.module, layers) as calls:
            outputs = self._call(batch)
        # Of a module that is called several times, the last call counts. A call with a spatial output is preferred.
        return outputs, {call.name: call.tensor for call in sorted(calls, key=lambda call: call.tensor.ndim == 4)}

    def _pooled(self, layer: str, values: Any, pooling: Pooling) -> Any:
        values = (values.permute(self._axes[layer]) if values.ndim == 4 else values).float()
        if pooling == "none":
            return values
        means = values.reshape(len(values), -1, values.shape[-1]).mean(dim=1)
        if pooling == "mean":
            return means
        low, high = values.flatten(1).aminmax(dim=1, keepdim=True)
        return (means - low) / torch.where(high > low, high - low, 1)

    @staticmethod
    def _gradient(targets: list[Any], cotangents: Sequence[Array], source: Any, again: bool = False) -> Any:
        """Return a vector-Jacobian product. It is zero where the model has cut the graph, as `detach` does."""
        pairs = [
            (one, torch.tensor(own).to(one)) for one, own in zip(targets, cotangents, strict=True) if one.requires_grad
        ]
        if not (pairs and source.requires_grad):
            return torch.zeros_like(source)
        outputs, weights = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, source, weights, retain_graph=again, materialize_grads=True)[0]


class ScriptBackend(TorchBackend):
    """A module of TorchScript, which takes no hooks and so shows no layers."""

    kind = "a TorchScript module"

    def has(self, capability: Capability) -> bool:
        return capability in ("gradients", "training")


def _to_numpy(tensor: Any) -> Array:
    return np.asarray((tensor.float() if tensor.is_floating_point() else tensor).detach().cpu())


def _drop(random: np.random.Generator, module: Any, inputs: Any, output: Any) -> Any:
    """Apply dropout with one mask for the whole batch, so that a case's samples do not depend on the other cases."""
    shape = output.shape[1:] if isinstance(module, torch.nn.Dropout) else (output.shape[1], *[1] * (output.ndim - 2))
    return output * torch.tensor(random.random(shape) >= module.p).to(output) / (1 - module.p)


@contextmanager
def _seeded(random: np.random.Generator) -> Iterator[None]:
    """Seed PyTorch's global generators for the block, and then put the user's state back."""
    with torch.random.fork_rng():
        torch.manual_seed(int(random.integers(2**63)))
        yield
