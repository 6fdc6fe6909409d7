import json
import shutil
from pathlib import Path

import pytest

from tests import shapes
from tests.support import ROOT


@pytest.fixture
def scenes(sandbox):
    """A project with the scenes of `shapes` under `scenes/`, a sound model's file, and one for each fault."""
    shutil.copy(ROOT / "tests/shapes.py", "shapes.py")
    shapes.write_data("scenes")
    faults = {"sound": {}, "other": {"min_side": 5}, "small": {"min_side": 20}, "blind": {"blind": 1}}
    for name, content in faults.items():
        Path(f"{name}.json").write_text(json.dumps(content))
    return sandbox
