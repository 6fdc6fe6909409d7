"""Does a wheel, and an install from Git, take a MobileNetV2 on JPEG folders from `dntest init` to a report?

Each goes into a new environment outside the checkout. Git installs the last commit.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from contextlib import chdir
from pathlib import Path

from benchmarks.frameworks import keras
from example.prepare import bundled_digits
from tests import photographs

ROOT = Path(__file__).resolve().parents[2]


def try_install(requirement, home):
    venv.create(home / "venv", with_pip=True)
    programs = home / "venv/bin"
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.defpath}", "CI": "true", "DVC_NO_ANALYTICS": "1"}

    def run(*command):
        subprocess.run(command, env=environment, check=True, stdout=sys.stderr)

    (home / "project").mkdir()
    with chdir(home / "project"):
        run("pip", "install", "--quiet", requirement)
        evaluated = photographs.build(keras, *bundled_digits())
        run("git", "init", "--quiet")
        run("dvc", "init", "--quiet")
        run("dntest", "init", "--model", "mobilenet.keras", "--train", "train", "--test", "test")
        run("dvc", "repro")
        accuracy = json.loads(Path("results/mobilenet/metrics.json").read_text())["suites"]["test"]["accuracy"]
        page = Path("results/mobilenet/report.html").read_text()
        maps, has_assets = page.count("heat map of this model"), "showCase()" in page and "--text:" in page
    return f"accuracy {accuracy:.4f}, model.evaluate {evaluated:.4f}, {maps} CAMs in the report, assets {has_assets}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as dist:
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", dist], cwd=ROOT, check=True)
        for name, requirement in (("wheel", str(next(Path(dist).glob("*.whl")))), ("git", f"git+{ROOT.as_uri()}")):
            with tempfile.TemporaryDirectory() as home:
                print(f"{name}: {try_install(requirement, Path(home))}", flush=True)
