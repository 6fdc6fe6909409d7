"""No command loses a row, a comment or a file of the user's."""

import json
import shutil
import stat
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

from dntest.core.files import locked
from tests import weekly
from tests.support import DATA, LINEAR, SPEC, edit, finished
from tests.weekly import BASELINE, RECORD, SECTIONS, weights

LABELS, INDEX = Path("labels/check.csv"), Path("regressions/check/cases.csv")
FLOOR = {"floor": {"min": 0.5}}


def case(number):
    return f"id-{number:016x}"


def sheet(path, rows):
    Path(path).write_text("case,label\n" + "".join(f"{case(number)},{label}\n" for number, label in rows.items()))
    return path


@pytest.fixture
def labelled(sandbox):
    LABELS.parent.mkdir()
    sheet(LABELS, {1: 1})
    sandbox.run(labels=str(LABELS), gates=FLOOR)
    return sandbox


def test_labels_keep_their_dialect_comments_and_repeated_rows(labelled):
    lines = ["\ufeffsep=;", "Case;Label;Valid;Pick;Version;Note", f'{case(1)};1;;;1;"a;\nb"', "# Ask again.", ""]
    lines += [f"{case(2)}; 2 ;1.0;;1;", f"{case(3)};NA;NA;;1;unsure", f"{case(1)};1;;;1;merged"]
    LABELS.write_bytes((before := "\r\n".join(lines)).encode())
    assert labelled.dntest("label", SPEC, sheet("new.csv", {1: 7, 4: 4}), "--overwrite").code == 0
    after = before.replace(f"{case(1)};1", f"{case(1)};7") + f"\r\n{case(4)};4;;other;1;\r\n"
    assert LABELS.read_bytes().decode() == after
    assert not weekly.PASSED.exists()
    labelled.run()


def test_a_stray_quotation_mark_swallows_no_labels(labelled):
    Path("new.csv").write_text(f'case,label,note\n{case(2)},2,"odd\n{case(3)},3,\n{case(4)},4,tall"\n')
    done = labelled.dntest("label", SPEC, "new.csv")
    assert done.code == 2 and "new.csv:2: a stray quotation mark" in done.text


def test_writing_goes_through_a_link_and_keeps_the_mode(labelled):
    Path("dvc.yaml").write_text(weekly.SHIP)
    Path("common/out").mkdir(parents=True)
    Path("out").symlink_to("common/out")
    files = [LABELS, Path("dvc.yaml")]
    for file in files:
        file.rename(shared := Path("common", file.name).resolve())
        shared.chmod(0o660)
        file.symlink_to(shared)
    for command in (("label", SPEC, sheet("new.csv", {2: 2})), ("sync", SPEC, "--attach"), ("export", SPEC, "out")):
        assert labelled.dntest(*command).code == 0
    assert all(file.is_symlink() and stat.S_IMODE(file.stat().st_mode) == 0o660 for file in files)
    assert case(2) in LABELS.read_text() and Path("common/out/cases.csv").exists() and Path("out").is_symlink()
    assert not list(Path().rglob(".*.lock"))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["label", "pin"])
def test_two_commands_at_once_lose_no_row(command, labelled):
    first, second = labelled.cases.query("error")["case"][:2]
    choices = [first, second] if command == "pin" else [sheet("a.csv", {2: 2}), sheet("b.csv", {3: 3})]
    with locked(path := INDEX if command == "pin" else LABELS):  # Both must come to wait, and then take turns.
        processes = [labelled.start("dntest", command, SPEC, choice) for choice in choices]
        assert all("Waiting" in process.stdout.readline() for process in processes)
    for process in processes:
        finished(process)
    assert all(row in path.read_text() for row in ([first, second] if command == "pin" else map(case, (1, 2, 3))))


@pytest.mark.slow
def test_a_results_folder_may_hold_the_users_files(sandbox):
    sandbox.init_repository()
    Path("out").mkdir()
    Path("out/.gitignore").write_text("*.log")
    sandbox.run(output="out", gates=FLOOR)
    Path("out/plots/loss.png").write_text("mine")
    sandbox.run()
    sandbox.forked("dntest", "run", SPEC)
    assert Path("out/plots/loss.png").read_text() == "mine" and Path("out/.gitignore").read_text().startswith("*.log\n")

    Path("out/plots/figures/loss.png").write_text("mine")
    edit(SPEC, "0.5", "0.6")
    assert "would delete out/plots/figures/loss.png" in sandbox.dvc("repro", "out/dvc.yaml", expect=255).text
    assert "would delete" in sandbox.refusal() and Path("out/plots/figures/loss.png").exists()


@pytest.mark.parametrize("marker", [{"spec": "api.yaml"}, {"spec": "api.yaml", "version": 1}])
def test_someone_elses_marker_gives_no_folder_away(marker, sandbox):
    Path("out").mkdir()
    Path("out/owner.json").write_text(json.dumps(marker))
    Path("out/metrics.json").write_text("mine")
    assert "`output`" in sandbox.refusal(output="out")
    assert Path("out/metrics.json").read_text() == "mine"


def test_a_nested_project_keeps_its_pass(sandbox):
    sandbox.run(gates=FLOOR)
    shutil.copytree(".", "inner", ignore=shutil.ignore_patterns("inner"))
    edit(SPEC, "0.5", "0.6")
    sandbox.dntest("sync", SPEC)
    assert Path("inner", weekly.PASSED).exists() and not weekly.PASSED.exists()


def test_sync_keeps_the_users_lines_in_the_gate_stage(sandbox):
    sandbox.spec()
    sandbox.dntest("sync", SPEC, "--attach")
    edit("dvc.yaml", "    deps:\n", "    deps:\n      # Signed off.\n      - approvals.txt  # Ours.\n")
    edit("dvc.yaml", "    outs:\n", "    outs:\n      - gate.log\n")
    before = Path("dvc.yaml").read_text()
    assert sandbox.dntest("sync", SPEC, "--check").code == 0
    sandbox.spec(data=DATA | {"train": "more.npz"})
    sandbox.dntest("sync", SPEC)
    assert Path("dvc.yaml").read_text() == before.replace("train.npz", "more.npz")


@pytest.mark.parametrize(
    "stage",
    [
        "\n    cmd: uv run dntest gate specs/check.yaml\n"
        "    deps:\n    - mine.txt\n    params:\n    - specs/check.yaml:\n",
        "\n    deps: [mine.txt]  # Ours.\n    cmd: dntest gate specs/check.yaml\n",
        " {cmd: dntest gate specs/check.yaml, deps: [mine.txt]}\n",
    ],
)
def test_a_gate_in_any_layout_is_brought_up_to_date(stage, sandbox):
    sandbox.spec()
    Path("dvc.yaml").write_text(f"stages:\n  dntest-check:{stage}\n  # Later.\n  other:\n    cmd: echo\n")
    assert sandbox.dntest("sync", SPEC).code == sandbox.dntest("sync", SPEC, "--check").code == 0
    gate, text = YAML().load(Path("dvc.yaml"))["stages"]["dntest-check"], Path("dvc.yaml").read_text()
    assert gate["always_changed"] and {"mine.txt", "linear.npy"} <= set(gate["deps"])
    assert text.endswith("\n\n  # Later.\n  other:\n    cmd: echo\n") and text.count("Ours") == stage.count("Ours")


def test_a_root_file_that_is_not_utf8_is_named(sandbox):
    sandbox.spec()
    Path("dvc.yaml").write_bytes("# café\nstages: {}\n".encode("cp1252"))
    assert "dvc.yaml is not UTF-8" in sandbox.dntest("sync", SPEC, "--attach").text


def promote(sandbox, train, kind, *options):
    Path("linear.npy").unlink()
    np.save("linear.npy", weights(kind, train))
    sandbox.run(expect=(0, 1), **SECTIONS, baseline=BASELINE, gates={"floor": {"min": 0.7}})
    done = sandbox.dntest("promote", SPEC, *options)
    assert done.code == 0, done.text
    return Path("linear.npy").read_bytes()


@pytest.mark.slow
def test_a_baseline_is_kept_until_its_pointer_is_committed(sandbox, train):
    sandbox.init_repository()
    weekly.write_code()
    first = promote(sandbox, train, "good")
    promote(sandbox, train, "peer")
    assert Path("baselines/linear.old1.npy").read_bytes() == first
    sandbox.commit()
    promote(sandbox, train, "good")
    assert not list(Path("baselines").glob("*old2*"))


@pytest.mark.slow
def test_a_cache_of_symbolic_links_is_never_written_to(sandbox, train):
    sandbox.init_repository()
    sandbox.dvc("config", "cache.type", "symlink")
    weekly.write_code()
    promote(sandbox, train, "good")
    sandbox.dntest("pin", SPEC, "--top", "1")
    sandbox.dvc("add", "linear.npy", "regressions")
    sandbox.forked("dntest", "run", SPEC)
    assert sandbox.dntest("report", SPEC).text.strip().endswith("results/check/report.html")
    assert "is the baseline already" in sandbox.dntest("promote", SPEC).text
    cached, content = INDEX.resolve(), INDEX.read_text()
    assert sandbox.dntest("pin", SPEC, "--top", "3").code == 0
    assert cached.read_text() == content != INDEX.read_text()


@pytest.mark.slow
def test_dvcs_own_reason_for_refusing_a_baseline_is_shown(sandbox):
    sandbox.init_repository()
    edit(".gitignore", "__pycache__/", "baselines/")
    sandbox.run(baseline=BASELINE, gates=FLOOR)
    assert "git-ignored" in sandbox.dntest("promote", SPEC).text
    assert not list(Path("baselines").glob("*"))


@pytest.mark.slow
@pytest.mark.parametrize("start", ["promoted", "placed by hand"])
def test_a_promotion_that_is_killed_at_any_point_leaves_one_baseline_with_its_record(start, sandbox, train, tmp_path):
    weekly.write_code()
    old, baseline = promote(sandbox, train, "good"), Path(BASELINE["path"])
    if start == "placed by hand":
        RECORD.unlink()
        owner = json.loads((file := sandbox.results / "owner.json").read_text())
        file.write_text(json.dumps(owner | {"promoted": None}))
        sandbox.run()
    np.save("linear.npy", weights("bad", train))
    sandbox.run(expect=1)
    shutil.copytree("baselines", before := tmp_path.with_name(f"{tmp_path.name}-before"))
    outcomes = set()
    for moment in count(1):
        shutil.rmtree("baselines")
        shutil.copytree(before, "baselines")
        if sandbox.forked("dntest", "promote", SPEC, "--force", expect=None, KILL_AT=str(moment)).code == 0:
            break
        is_recorded = RECORD.exists() and json.loads(RECORD.read_text())["forced"]
        assert is_recorded or baseline.read_bytes() == old
        assert sandbox.dntest("sync", SPEC).code == 0
        assert baseline.read_bytes() == (Path("linear.npy").read_bytes() if is_recorded else old)
        assert old in map(Path.read_bytes, Path("baselines").glob("*.npy")) and not list(Path().rglob("*.promoting"))
        outcomes.add(is_recorded)
    assert outcomes == {False, True}


def test_correcting_a_label_leaves_the_other_cells_of_its_row(labelled):
    before = f'case,label,valid,pick,version,note,phone\n{case(1)},1,,,1,"  - blurred, a bit",+49 30 1234\n'
    LABELS.write_text(before)
    LABELS.chmod(0o444)
    assert labelled.dntest("label", SPEC, sheet("new.csv", {1: 7}), "--overwrite").code == 0
    assert LABELS.read_text() == before.replace(f"{case(1)},1", f"{case(1)},7")
    assert stat.S_IMODE(LABELS.stat().st_mode) == 0o444


def test_only_its_own_ranking_plots_go_with_the_last_prioritizer(sandbox):
    sandbox.run(prioritizers={"first": {"method": "margin"}})
    (mine := sandbox.results / "plots/curves.csv").write_text("epoch,loss\n")
    sandbox.run(gates=FLOOR)
    assert mine.read_text() == "epoch,loss\n" and not (sandbox.results / "plots/detection.csv").exists()


@pytest.mark.slow
def test_a_stage_of_the_users_may_run_dntest_itself(sandbox):
    sandbox.init_repository()
    sandbox.spec("teacher.yaml", gates=FLOOR)
    sandbox.spec(model=LINEAR | {"path": "student.npy"}, gates=FLOOR)
    stage = "cmd: dntest run teacher.yaml && cp linear.npy student.npy\n    outs: [student.npy]"
    Path("dvc.yaml").write_text(f"stages:\n  distil:\n    {stage}\n")
    sandbox.forked("dntest", "run", SPEC)
    assert sandbox.verdict["verdict"] == "pass"
