"""Every method keeps its contract on every backend that can serve it. `test_contract.py` does the same for Keras."""

import sys
from pathlib import Path

import pytest

from dntest.core.errors import DntestError
from dntest.testing import check_method
from tests.exports import LENET, save_onnx, save_tflite, torch_twin
from tests.methods.test_contract import FOR_IMAGES, METHODS, QUICK
from tests.support import SPEC

pytestmark = pytest.mark.slow

READERS = [method for name in FOR_IMAGES if (method := METHODS[name](**QUICK.get(name, {}))).reads_model]
LACKS = {
    "torch": set(),
    "onnx": {"gradients", "layers", "training"},
    "tflite": {"gradients", "layers", "training", "activations"},
}


@pytest.mark.parametrize("backend", LACKS)
def test_a_method_keeps_its_contract_or_is_refused(backend, lenet, test, tmp_path):
    make = {"torch": lambda lenet, _: torch_twin(lenet), "onnx": save_onnx, "tflite": save_tflite}[backend]
    model = make(lenet, tmp_path / f"lenet.{backend}")
    for method in READERS:
        if method.all_needs & LACKS[backend] or (backend, method.method) == ("tflite", "energy"):
            with pytest.raises(DntestError, match="does not give"):
                check_method(method, *test.first(8), model)
        else:
            check_method(method, *test.first(8), model)


RUN = f"""\
import sys
from dntest.cli import main
try:
    main(["run", "{SPEC}", "--no-dvc"])
finally:
    print("imported:", *sorted({{"tensorflow", "torch", "onnxruntime", "ai_edge_litert"}} & sys.modules.keys()))
"""


@pytest.mark.parametrize("framework", ["torch", "onnxruntime", "ai_edge_litert"])
def test_a_run_imports_only_its_models_framework(framework, sandbox, lenet):
    if framework == "torch":
        Path("nets.py").write_text(LENET)
        weights = torch_twin(lenet).state_dict()
        sys.modules["torch"].save(weights, "lenet.pt")
        model = {"path": "lenet.pt", "load": "nets:load"}
    else:
        model = {"path": save_onnx(lenet, "a.onnx") if framework == "onnxruntime" else save_tflite(lenet, "a.tflite")}
    sandbox.spec(model=model | {"pixels": "0-1"}, explainers={"where": {"method": "occlusion", "top": 1}})
    assert f"imported: {framework}\n" in sandbox.shell(sys.executable, "-c", RUN).text
