"""A verdict belongs to the exact models, data, code and spec that made each step of it, whatever DVC believes."""

import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import weekly
from tests.support import SPEC, edit, finished, save_images, stalled
from tests.weekly import PASSED, SECTIONS, weights

pytestmark = pytest.mark.slow

STAGES = "results/check/dvc.yaml"
FLOOR = {"clean": {"min": 0.7}}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return tmp_path_factory.mktemp("template") / "project"


@pytest.fixture
def green(sandbox, template):
    weekly.build(sandbox, template)
    assert PASSED.exists()
    return sandbox


@pytest.fixture
def worsen(train):
    return lambda: np.save("linear.npy", weights("bad", train))


def shipped_the_new_model():
    return Path("shipped.npy").exists() and Path("shipped.npy").read_bytes() == Path("linear.npy").read_bytes()


def mended(sandbox, expect=1):
    """`dntest run` reaches the true verdict by itself."""
    text = sandbox.forked("dntest", "run", SPEC, expect=expect).text
    assert "`dntest run" not in text and PASSED.exists() == (expect == 0)


def test_a_single_stage_makes_up_for_those_that_were_skipped(green, worsen):
    worsen()
    green.dvc("repro", "--single-item", f"{STAGES}:predict")
    assert green.dntest("gate", SPEC).code == 2
    assert "tabulate" in green.dvc("repro", "--single-item", f"{STAGES}:report").steps
    assert green.dntest("gate", SPEC).code == 1


def test_a_stage_scans_data_that_is_not_what_was_scanned(green, train):
    np.savez("test.npz", **train.first(200)._asdict())
    assert "check" in green.dvc("repro", "-s", "--force", f"{STAGES}:predict").steps


def test_dvc_commit_ships_nothing(green, worsen):
    worsen()
    green.dvc("commit", "--force", STAGES, "dntest-check")
    assert "model changed" in green.dntest("plan", SPEC).text
    assert "FAIL" in green.dvc("repro", expect=255).text
    assert not PASSED.exists() and not shipped_the_new_model()


def test_a_model_with_its_old_size_and_time_ships_nothing(green, train):
    green.dvc("status")  # DVC notes the time of the copied file.
    np.save(content := io.BytesIO(), weights("bad", train))
    weekly.overwrite_unseen("linear.npy", content.getvalue())
    assert "FAIL" in green.dvc("repro", expect=255).text


def test_code_with_its_old_size_and_time_is_not_run_from_bytecode(green):
    green.shell(sys.executable, "-m", "compileall", "preparing.py")
    weekly.overwrite_unseen("preparing.py", weekly.PREPARING.replace(", 0,", ", 3,").encode())
    mended(green)


def test_no_pass_stands_beside_a_red_or_crashed_report(green, worsen):
    good = Path("linear.npy").read_bytes()
    for _ in ("new", "seen before"):
        worsen()
        green.dvc("repro", f"{STAGES}:report")
        assert green.verdict["verdict"] == "fail" and not PASSED.exists()
        Path("linear.npy").write_bytes(good)
        green.dvc("repro")
    Path("linear.npy").write_text("junk")
    assert green.forked("dntest", "run", SPEC, expect=2).text.count("serving:load('linear.npy') failed") == 1
    assert not PASSED.exists()


def test_a_new_output_folder_leaves_no_pass_in_the_old_one(green, worsen):
    edit(SPEC, "version: 1", "version: 1\noutput: out")
    worsen()
    assert "'ship' depends on results/check/passed.json" in green.dntest("sync", SPEC).text
    green.dvc("repro", "ship", expect=255)
    assert not shipped_the_new_model() and "results/check/verdict.json" not in Path("dvc.yaml").read_text()


def test_a_detached_gate_leaves_no_pass(green):
    assert "nothing guards it" in green.dntest("sync", SPEC, "--detach").text
    assert not PASSED.exists()


def test_a_frozen_gate_is_not_current(green):
    green.dvc("freeze", "dntest-check")
    done = green.dntest("sync", SPEC, "--check")
    assert done.code == 2 and "dvc unfreeze dntest-check" in done.text


def test_results_that_dvc_ignores_are_not_current(green):
    Path(".dvcignore").write_text("results/\n")
    done = green.dntest("sync", SPEC, "--check")
    assert done.code == 2 and ".dvcignore" in done.text


def test_the_gate_checks_the_chain_without_the_stages(green):
    shutil.rmtree(green.results / "stages")
    assert green.dntest("gate", SPEC).code == 0
    verdict = green.verdict
    verdict["provenance"]["tabulate"]["inputs"]["output:predict-test"] = "another run's"
    (green.results / "verdict.json").write_text(json.dumps(verdict))
    assert "predict-test changed" in green.dntest("gate", SPEC).text and not PASSED.exists()


def test_files_that_only_the_loader_knows_are_tracked(green, train):
    Path("lib").mkdir()
    Path("preparing.py").rename("lib/preparing.py")
    edit("serving.py", "import preparing", "import sys\n\nsys.path.append('lib')\nimport preparing")
    edit("serving.py", "np.load(path)", "np.load(path) + np.load('offsets.npy')")
    np.save("offsets.npy", np.zeros((784, 10)))
    green.dntest("sync", SPEC)
    mended(green, expect=0)
    assert {"file:lib/preparing.py", "file:offsets.npy"} <= json.loads(PASSED.read_text())["inputs"].keys()
    np.save("offsets.npy", weights("dead", train))
    assert "offsets.npy changed" in green.dntest("gate", SPEC).text
    assert "FAIL" in green.dvc("repro", expect=255).text


def test_a_linked_class_folder_is_tracked_and_a_stray_file_is_not(green, test):
    save_images("images", test.first(100))
    Path("images/3").rename("elsewhere")
    Path("images/3").symlink_to("../elsewhere")
    green.spec(**SECTIONS | {"data": {"test": "images"}, "gates": {"clean": {"class_min": 0.3}}})
    mended(green, expect=0)
    Path("images/1/Thumbs.db").write_text("stray")
    assert green.dntest("gate", SPEC).code == 0
    for file, other in zip(Path("elsewhere").iterdir(), Path("images/1").glob("*.png"), strict=True):
        shutil.copy(other, file)
    mended(green)


def test_a_run_follows_a_list_of_files_that_one_of_the_users_stages_rewrites(green, test):
    for folder, digits in (("old", test.first(50)), ("new", test.first(200))):
        rows = (f"{file},{file.parent.name}\n" for file in save_images(folder, digits))
        Path(f"{folder}.csv").write_text("file,label\n" + "".join(rows))
    shutil.copy("old.csv", "test.csv")
    green.dvc("stage", "add", "--name", "list", "--deps", "new.csv", "--outs", "test.csv", "cp new.csv test.csv")
    green.spec(**SECTIONS | {"data": {"test": "test.csv"}, "gates": FLOOR})
    mended(green, expect=0)
    assert green.metrics["suites"]["test"]["cases"] == 200


def test_two_specs_run_at_once_on_the_same_data(green):
    green.spec("specs/other.yaml", **SECTIONS, generators={"slow": {"method": "toys:Stalling"}}, gates=FLOOR)
    green.shell("git", "rm", "--cached", "--quiet", "test.npz")
    green.dvc("add", "test.npz")
    Path("stall").touch()
    stalled(first := green.start("dntest", "run", "specs/other.yaml"))
    second = green.start("dntest", "run", SPEC)
    said = second.stdout.readline()
    Path("go").touch()
    assert "Waiting" in said and "PASS" in finished(first).text and "PASS" in finished(second).text


@pytest.mark.parametrize("place", ["src", "python"])
def test_a_helper_elsewhere_in_the_project_is_a_dependency(place, sandbox):
    weekly.write_code()
    Path(place, "preparing").mkdir(parents=True)
    Path("preparing.py").rename(f"{place}/preparing/steps.py")
    Path(place, "preparing/__init__.py").write_text("from .steps import prepared\n")
    sandbox.spec(**SECTIONS)
    sandbox.shell("dntest", "sync", SPEC, **({} if place == "src" else {"PYTHONPATH": str(Path(place).resolve())}))
    assert f"{place}/preparing/steps.py" in Path(STAGES).read_text()


def test_a_file_that_changes_while_a_step_reads_it_is_refused(sandbox):
    weekly.write_code()
    edit("serving.py", "    return", "    np.save(path, weights[::-1]), np.save(path, weights)\n    return")
    assert "was changed while it ran" in sandbox.refusal(**SECTIONS, gates=FLOOR)


@pytest.mark.parametrize("where", ["import preparing", "weights = np.load(path)", "preparing.prepared(batch)"])
def test_user_code_cannot_exit_with_a_pass(where, sandbox):
    weekly.write_code()
    edit("serving.py", where, "__import__('sys').exit(0)")
    assert "called sys.exit(0)" in sandbox.refusal(**SECTIONS, gates=FLOOR)


def test_a_hook_finds_a_project_below_the_repositorys_root(sandbox, monkeypatch):
    sandbox.shell("git", "init", "--quiet")
    Path("ml").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir("ml")
        sandbox.dvc("init", "--quiet", "--subdir")
        sandbox.spec()
        sandbox.dntest("sync", SPEC)
    assert sandbox.dntest("sync", "--check", f"ml/{SPEC}").code == sandbox.dntest("sync", "--check").code == 0
    edit(f"ml/{SPEC}", "version: 1", "version: 1\nseed: 1\ngenerators: {soft: {method: blur}}")
    assert sandbox.dntest("sync", "--check").code == 2
