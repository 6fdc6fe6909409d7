"""Random sequences of edits, partial runs, kills, promotions, pins and labels, with real Git and DVC.

Whatever the sequence, a pass must be what a fresh run from nothing finds, and nothing of the user's may be lost.
SEQUENCES and SEQUENCE_SEED in the environment choose a longer run, or another.
"""

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests import weekly
from tests.support import SPEC, edit
from tests.weekly import BASELINE, PASSED, PREPARING, RECORD, weights

STAGES = "results/check/dvc.yaml"
STEPS = ("data", "predict", "compare", "report")
LABELS, INDEX = Path("labels.csv"), Path("regressions/check/cases.csv")
INPUTS = (
    SPEC,
    "linear.npy",
    "test.npz",
    "serving.py",
    "src/preparing.py",
    "offsets.npy",
    LABELS,
    BASELINE["path"],
    RECORD,
)
MINE = {
    "results/check/plots/loss.txt": "my plot",
    "results/check/.gitignore": "*.mine",
    "dvc.yaml": "# My note.",
    LABELS: "# Asked twice.",
    INDEX: "file;label;suite;source;version;note",
}

EDITS = st.one_of(
    st.tuples(st.just("model"), st.sampled_from(["bad", "good", "peer", "dead"]), st.booleans()),
    st.tuples(st.just("model"), st.sampled_from(["bad", "good"]), st.booleans()),
    st.tuples(st.just("data"), st.sampled_from(["mislabelled", "first", "other"]), st.booleans()),
    st.tuples(st.just("code"), st.sampled_from([3, 0]), st.booleans()),
    st.tuples(st.just("side file"), st.sampled_from([1, 0]), st.booleans()),
    st.tuples(st.just("spec"), st.sampled_from(["0.9", "0.6", "0.7"]), st.booleans()),
)


class Project(RuleBasedStateMachine):
    """Each rule edits, or puts back a green state, and then acts. An edit alone gives dntest no chance to notice."""

    sandbox = train = test = template = None
    tally, faults, fresh_runs = Counter(), Counter(), {}

    @initialize()
    def start(self):
        os.chdir(tempfile.mkdtemp(dir=self.template.parent))
        shutil.copytree(self.template, ".", dirs_exist_ok=True)
        self.green = {path: Path(path).read_bytes() for path in INPUTS[:6]}
        self.rows = {path: set(path.read_text().splitlines()) for path in (LABELS, INDEX)}
        self.baselines, self.vouched, self.log = {Path(BASELINE["path"]).read_bytes()}, PASSED.read_bytes(), []
        self.shipped, self.is_frozen = Path("shipped.npy").read_bytes(), False

    # What a user does

    def change(self, change):
        if change is None:
            for path, content in self.green.items():
                Path(path).write_bytes(content)
            self.log.append("restore")
            return
        what, how, unseen = change
        content = io.BytesIO()
        if what == "model":
            np.save(content, weights(how, self.train))
        elif what == "data":
            x, y = (part[200:400] if how == "other" else part[:200] for part in self.test)
            np.savez(content, x=x, y=np.where(np.arange(200) < 70 * (how == "mislabelled"), (y + 1) % 10, y))
        elif what == "side file":
            np.save(content, how * weights("dead", self.train))
        elif what == "code":
            content.write(PREPARING.replace(", 0,", f", {how},").encode())
        else:
            content.write(re.sub(r"min: 0\.\d", f"min: {how}", Path(SPEC).read_text()).encode())
        path = dict(
            zip(("spec", "model", "data", "code", "side file"), np.array(INPUTS)[[0, 1, 2, 4, 5]], strict=True)
        )[what]
        (weekly.overwrite_unseen if unseen else Path.write_bytes)(Path(path), content.getvalue())
        self.log.append(f"edit {change}")

    def command(self, *words, looks=True, **variables):
        """`looks` says that dntest runs in it, and so must not leave a stale pass."""
        done = self.sandbox.forked(*words, expect=None, **variables)
        self.log.append(f"{' '.join(map(str, words))} {variables or ''}-> {done.code}")
        self.tally["commands"] += 1
        self.require("unexpectedly" not in done.text and "Traceback" not in done.text, "a crash", done.text)
        if PASSED.exists() and (looks or PASSED.read_bytes() != self.vouched):
            self.vouched = PASSED.read_bytes()
            self.require_earned("passed.json")
        if Path("shipped.npy").exists() and self.shipped != (shipped := Path("shipped.npy").read_bytes()):
            self.shipped = shipped
            self.require(self.is_frozen or self.fresh_run()[0] == 0, "a failing model was shipped")
        return done

    @rule(change=st.none() | EDITS)
    def run(self, change):
        self.change(change)
        done, (code, _) = self.command("dntest", "run", SPEC), self.fresh_run()
        self.tally[f"runs that exit {done.code}"] += 1
        self.require(done.code == code, f"`dntest run` exits {done.code}, and a fresh run {code}", done.text)
        self.require("`dntest run" not in done.text, "`dntest run` asks for `dntest run`")

    @rule(change=st.none() | EDITS)
    def repro(self, change):
        self.change(change)
        if self.command("dvc", "repro", looks=not self.is_frozen).code == 0 and not self.is_frozen:
            self.require_earned("`dvc repro`")

    @rule(change=EDITS, steps=st.lists(st.sampled_from(STEPS[:-1]), max_size=3, unique=True), force=st.booleans())
    def run_some_stages(self, change, steps, force):
        self.change(change)
        steps = [*sorted(steps, key=STEPS.index), "report"]
        self.command("dvc", "repro", "-s", *["-f"] * force, *(f"{STAGES}:{step}" for step in steps), looks=False)
        self.gate()

    @rule(change=EDITS)
    def run_up_to_the_report(self, change):
        self.change(change)
        self.command("dvc", "repro", f"{STAGES}:report")

    @rule(change=EDITS, steps=st.sampled_from([[STAGES, "dntest-check"], [f"{STAGES}:predict"], ["dntest-check"]]))
    def dvc_commit(self, change, steps):
        self.change(change)
        self.command("dvc", "commit", "--force", *steps, looks=False)
        if self.command("dvc", "repro", looks=not self.is_frozen).code == 0 and not self.is_frozen:
            self.require_earned("`dvc repro` after `dvc commit`")

    @rule(stage=st.sampled_from(["dntest-check", f"{STAGES}:predict"]), change=EDITS)
    def freeze(self, stage, change):
        self.command("dvc", "freeze", stage, looks=False)
        self.is_frozen = stage == "dntest-check"
        self.require(
            self.command("dntest", "sync", SPEC, "--check", looks=False).code == 2, "a frozen stage is current"
        )
        self.repro(change)
        self.command("dvc", "unfreeze", stage, looks=False)
        self.is_frozen = False

    @rule(change=st.none() | EDITS, moment=st.integers(1, 60), options=st.sampled_from([(), ("--no-dvc",)]))
    def kill_a_run(self, change, moment, options):
        self.change(change)
        self.command("dntest", "run", SPEC, *options, looks=False, KILL_AT=str(moment))
        wait_for_dvcs_locks()
        self.gate()

    @rule(change=st.none() | EDITS, force=st.booleans(), moment=st.none() | st.integers(1, 12), commit=st.booleans())
    def promote(self, change, force, moment, commit):
        self.change(change)
        self.command("dntest", "run", SPEC, "--no-dvc")
        was_passing, before = self.fresh_run()[0] == 0, Path(BASELINE["path"]).read_bytes()
        kill = {"KILL_AT": str(moment)} if moment else {}
        self.command("dntest", "promote", SPEC, *["--force"] * force, looks=not moment, **kill)
        wait_for_dvcs_locks()
        self.command("dntest", "sync", SPEC)
        baseline, record = Path(BASELINE["path"]), json.loads(RECORD.read_text())
        now = baseline.read_bytes() if baseline.exists() else b""
        self.require(record["digest"] == hashlib.sha256(now).hexdigest(), "the baseline is not that of its record")
        self.require(now == before or was_passing or record["forced"], "a failing model was promoted without force")
        self.tally["promotions"] += now != before
        self.baselines.add(now)
        if commit:
            self.sandbox.commit()

    @rule(top=st.integers(1, 30))
    def pin(self, top):
        self.command("dntest", "pin", SPEC, "--top", top)
        self.rows[INDEX] |= set(INDEX.read_text().splitlines())

    @rule(cases=st.sets(st.integers(1, 50), min_size=1, max_size=3))
    def label(self, cases):
        Path("filled.csv").write_text("case,label\n" + "".join(f"id-{case:016x},{case % 10}\n" for case in cases))
        if self.command("dntest", "label", SPEC, "filled.csv").code == 0:
            self.rows[LABELS] |= {f"id-{case:016x};{case % 10};;other;1" for case in cases}

    def gate(self):
        if self.command("dntest", "gate", SPEC).code == 0:
            self.require_earned("`dntest gate`")

    # What must hold

    @invariant()
    def nothing_of_the_users_is_lost(self):
        for path, line in MINE.items():
            self.require(Path(path).exists() and line in Path(path).read_text(), f"'{line}' is gone from {path}")
        for path, rows in self.rows.items():
            self.require(rows <= set(path.read_text().splitlines()), f"a row of {path} is gone")
        history = self.sandbox.shell("git", "log", "--patch", "--", "baselines").text
        kept = [file.read_bytes() for file in Path("baselines").glob("*.npy")]
        for model in (model for model in self.baselines if model not in kept):
            digest = hashlib.md5(model).hexdigest()
            is_cached = Path(".dvc/cache/files/md5", digest[:2], digest[2:]).exists()
            self.require(is_cached and digest in history, "an earlier baseline is gone")

    def require_earned(self, what):
        code, figures = self.fresh_run()
        self.tally["passes checked"] += 1
        self.require(code == 0, f"{what} passes what a fresh run does not")
        own = figures_of(Path("results/check/verdict.json"))
        self.require(code != 0 or own == figures, f"{what} passes on other figures than a fresh run's")

    def fresh_run(self):
        """The exit code and the gates' figures, in an empty folder that is given only the user's own files."""
        files = {path: Path(path).read_bytes() for path in INPUTS if Path(path).exists()}
        if (key := hash(tuple(files.items()))) not in self.fresh_runs:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for path, content in files.items():
                    Path(path).parent.mkdir(exist_ok=True)
                    Path(path).write_bytes(content)
                code = self.sandbox.forked("dntest", "run", SPEC, "--no-dvc", expect=None).code
                self.fresh_runs[key] = code, figures_of(Path("results/check/verdict.json"))
        return self.fresh_runs[key]

    def require(self, holds, fault, details=""):
        """Faults are collected, so that one long run shows every kind."""
        if not holds:
            self.faults[fault] += 1
            if self.faults[fault] == 1:
                print(f"\n{fault}, after:", *self.log, details, sep="\n  ")


def figures_of(verdict):
    gates = json.loads(verdict.read_text())["gates"] if verdict.exists() else {}
    return {name: (gate["verdict"], gate.get("value"), gate.get("baseline")) for name, gate in gates.items()}


def wait_for_dvcs_locks():
    """DVC honours the lock of a killed process until the system has reaped it."""
    with suppress(FileNotFoundError):
        holders = set(re.findall(r'"pid": (\d+)', Path(".dvc/tmp/rwlock").read_text()))
        for _ in range(300):
            time.sleep(0.1 * any(Path("/proc", holder).exists() for holder in holders))


def set_up(sandbox):
    """A promoted, green project whose loader uses a helper under src/ and a file that the spec does not name."""
    sandbox.init_repository()
    weekly.write_code()
    Path("src").mkdir()
    Path("preparing.py").rename("src/preparing.py")
    edit("serving.py", "import preparing", "import sys\n\nsys.path.append('src')\nimport preparing")
    edit("serving.py", "np.load(path)", "np.load(path) + np.load('offsets.npy')")
    np.save("offsets.npy", np.zeros((784, 10), np.float32))
    INDEX.parent.mkdir(parents=True)
    INDEX.write_text(f"{MINE[INDEX]}\n")
    LABELS.write_text(f"case;label;valid;pick;version\n{MINE[LABELS]}\n")
    sandbox.spec(**weekly.SECTIONS, baseline=BASELINE, labels=str(LABELS), gates=weekly.GATES)
    Path("dvc.yaml").write_text(weekly.SHIP)
    for command in (("sync", SPEC, "--attach"), ("run", SPEC), ("promote", SPEC)):
        sandbox.forked("dntest", *command)
    sandbox.dvc("repro")
    edit("dvc.yaml", "    params:", f"    {MINE['dvc.yaml']}\n    params:")
    for path in list(MINE)[:2]:
        with Path(path).open("a") as file:
            file.write(f"{MINE[path]}\n")
    sandbox.commit()


@pytest.mark.slow
@pytest.mark.timeout(600 + 60 * int(os.environ.get("SEQUENCES", 0)))
def test_no_sequence_gives_an_unearned_pass_or_loses_a_file(sandbox, train, test, tmp_path_factory):
    set_up(sandbox)
    Project.sandbox, Project.train, Project.test = sandbox, train, test
    Project.template = shutil.copytree(".", tmp_path_factory.mktemp("sequences") / "template")
    options = settings(
        max_examples=int(os.environ.get("SEQUENCES", 4)),
        stateful_step_count=12,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(os.environ.get("SEQUENCE_SEED", 0)))(Project), settings=options)
    print(dict(Project.tally))
    assert not Project.faults
    assert Project.tally["passes checked"] and Project.tally["commands"] > 20
