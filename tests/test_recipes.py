"""The CI recipes' own commands, on shallow clones of a project that trains a model and keeps its images in DVC."""

import json
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from tests.forges import BOT, SECRET, GitHub, GitLab, git, recipe
from tests.support import ROOT, SPEC, Sandbox, edit, fit_linear, save_images

EVIDENCE = {"summary.md", "report.html", "junit.xml"}
STAGES = """\
stages:
  train:
    cmd: sh train.sh
    deps: [train.sh, weights.npy]
    outs: [linear.npy]
"""
either_forge = pytest.mark.parametrize("forge", [GitHub, GitLab], indirect=True)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_pass_actionlint():
    done = subprocess.run(["actionlint", *ROOT.glob("recipes/github/*.yml")], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_newer_run_of_a_request_cancels_the_older():
    assert recipe("github/pull-request.yml")["concurrency"]["cancel-in-progress"] is True


def test_each_copy_of_the_github_recipe_is_told_to_name_its_job():
    workflow = recipe("github/pull-request.yml")
    assert Path(workflow["env"]["SPEC"]).stem in workflow["jobs"]["dntest"]["name"]


@pytest.mark.parametrize(
    ("source", "variables", "starts"),
    [
        ("merge_request_event", ["CI_OPEN_MERGE_REQUESTS"], True),
        ("push", ["CI_COMMIT_BRANCH", "CI_OPEN_MERGE_REQUESTS"], False),
        ("push", ["CI_COMMIT_BRANCH"], True),
        ("push", ["CI_COMMIT_TAG"], True),
        ("schedule", ["CI_COMMIT_BRANCH", "CI_OPEN_MERGE_REQUESTS"], True),
    ],
)
def test_gitlab_starts_one_pipeline_for_a_merge_request_and_all_the_others_as_before(source, variables, starts):
    true = {f'$CI_PIPELINE_SOURCE == "{source}"', *(f"${name}" for name in variables), ""}
    rules = recipe("gitlab/dntest.yml")["workflow"]["rules"]
    first = next(rule for rule in rules if true.issuperset(rule.get("if", "").split(" && ")))
    assert (first.get("when") != "never") == starts


def list_images(*folders):
    files = sorted(file for folder in folders for file in Path(folder).rglob("*.png"))
    Path("test.csv").write_text("file,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))


@pytest.fixture(scope="module")
def last_week(train, test, tmp_path_factory):
    """The author's project, and both remotes, after a green run. Training only copies `weights.npy`."""
    folder = tmp_path_factory.mktemp("last-week")
    (folder / "author").mkdir()
    git(folder, "init", "--bare", "--initial-branch", "main", "origin.git")
    with chdir(folder / "author"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_SITE_CACHE_DIR", str(folder.parent / "dvc-site"))
        author = Sandbox(train.first(600), test.first(60))
        Path("linear.npy").rename("weights.npy")
        Path("train.sh").write_text("cp weights.npy linear.npy\n")
        Path("dvc.yaml").write_text(STAGES)
        Path(".env").write_text("REGION=eu\n")
        save_images("images", test.first(60))
        list_images("images")
        author.spec(data={"test": "test.csv"}, gates={"floor": {"min": 0.5}})
        author.init_repository()
        author.dvc("remote", "add", "--default", "storage", "../storage")
        author.dvc("add", "images", "test.csv", "weights.npy")
        author.shell("dntest", "sync", SPEC, "--attach")
        author.dvc("repro")
        author.dvc("push")
        author.shell("git", "remote", "add", "origin", "../origin.git")
        push(author, "main")
    return folder, author


@pytest.fixture
def author(last_week, tmp_path, monkeypatch):
    folder, sandbox = last_week
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "author")
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path.parent / "dvc-site"))
    return sandbox


@pytest.fixture
def forge(request, author, tmp_path):
    if request.param is GitHub and not shutil.which("jq"):
        pytest.skip("jq is not installed")
    return request.param(tmp_path)


def push(author, branch):
    author.commit()
    author.shell("git", "push", "origin", f"HEAD:refs/heads/{branch}")


def add_weights(author, weights, file="weights.npy"):
    np.save(file, weights)
    author.dvc("add", file)


def assert_verdict(run, verdict):
    assert run.passed == (verdict == "pass"), run.log
    assert run.artifacts.keys() == EVIDENCE, run.log
    assert f"dntest: {verdict}\n" in run.artifacts["summary.md"]
    assert ("<failure" in run.artifacts["junit.xml"]) == (verdict == "fail")


def assert_no_verdict(run, words):
    assert not run.passed and not run.artifacts and words in run.log, run.log


@pytest.mark.slow
@either_forge
def test_a_green_week_commits_its_results_and_no_credential(forge, author, train, test):
    add_weights(author, fit_linear(train.first(900)))
    save_images("more", test._replace(x=test.x[60:80], y=test.y[60:80]))
    list_images("images", "more")
    author.dvc("add", "more", "test.csv")
    author.dvc("push")
    author.shell("git", "rm", "-r", "--quiet", "results", "dvc.lock")  # So the job has new files to commit.
    shutil.rmtree("results", ignore_errors=True)
    push(author, "main")

    assert_verdict(forge.weekly(), "pass")
    (branch,) = forge.retrains
    assert SECRET not in git(forge.origin, "log", "--patch", branch)
    assert "more" in git(forge.origin, "show", f"{branch}:dvc.yaml")
    # The branch and the DVC remote hold all that the verdict needs, so its request predicts nothing again.
    assert_verdict(run := forge.request(branch), "pass")
    assert "] predict-test" not in run.log


@pytest.mark.slow
@either_forge
def test_a_red_week_keeps_its_evidence_and_its_request_is_red(forge, author):
    add_weights(author, -np.load("weights.npy"))
    author.dvc("push")
    push(author, "main")

    assert_verdict(forge.weekly(), "fail")
    (branch,) = forge.retrains
    assert json.loads(git(forge.origin, "show", f"{branch}:results/check/verdict.json"))["verdict"] == "fail"
    assert git(forge.origin, "log", "-1", "--format=%s", branch).endswith("dntest: fail")
    assert_verdict(forge.request(branch), "fail")
    if isinstance(forge, GitHub):
        (request,), (comment,) = forge.state["requests"], forge.state["comments"]
        assert (request["--base"], request["--head"]) == ("main", branch)
        assert all("dntest: fail" in text for text in (request["--title"], request["body"], comment["body"]))


@pytest.mark.slow
@either_forge
def test_a_crashed_week_publishes_nothing(forge, author):
    Path("train.sh").write_text("echo out of memory; exit 1\n")
    push(author, "main")
    assert_no_verdict(forge.weekly(), "out of memory")
    assert not forge.retrains


@pytest.mark.slow
@either_forge
def test_a_crashed_stage_replaces_an_earlier_green_and_nothing_else(forge, author):
    earlier = [
        (BOT, f"<!-- dntest {SPEC} -->\n## ✅ dntest: pass"),
        (BOT, "<!-- dntest specs/other.yaml -->\n## ❌ dntest: fail"),
        ("someone", f"<!-- dntest {SPEC} -->\nA copy."),
        (BOT, "Coverage is 91%."),
    ]
    comments = [{"id": at, "user": {"login": user}, "body": body} for at, (user, body) in enumerate(earlier)]
    forge.state_file.write_text(json.dumps({"comments": comments}))
    edit("toys.py", "weights = np.load(path)", "raise RuntimeError('no such layer')")
    push(author, "change")

    assert_no_verdict(forge.request("change"), "no such layer")
    if isinstance(forge, GitHub):
        own, *others = forge.state["comments"]
        assert "no verdict" in own["body"] and "pass" not in own["body"] and others == comments[1:]


@pytest.mark.slow
@either_forge
def test_a_trained_model_that_was_never_pushed_is_not_replaced_by_another(forge, author):
    np.save("linear.npy", -np.load("weights.npy"))  # An unlucky run of the same code; the runner's would pass.
    author.dvc("commit", "--force", "train")
    push(author, "change")
    assert_no_verdict(run := forge.request("change"), "never pushed: ['train']")
    assert "Running stage" not in run.log


@pytest.mark.slow
@either_forge
def test_training_code_that_was_never_run_is_sent_back(forge, author):
    edit("train.sh", "cp", "cp -f")
    push(author, "change")
    assert_no_verdict(forge.request("change"), "['train']. Run dvc repro")


@pytest.mark.slow
@pytest.mark.parametrize("forge", [GitHub], indirect=True)
def test_an_added_model_is_tested_once_it_is_pushed(forge, author):
    author.dvc("remove", "train")
    add_weights(author, -np.load("weights.npy"), "linear.npy")
    push(author, "change")
    assert_no_verdict(forge.request("change"), "never pushed: ['linear.npy.dvc']")
    author.dvc("push")
    assert_verdict(forge.request("change"), "fail")
    (comment,) = forge.state["comments"]
    assert "dntest: fail" in comment["body"]


@pytest.mark.slow
@either_forge
def test_weaker_testing_needs_a_label_that_covers_no_later_weakening(forge, author):
    edit(SPEC, "min: 0.5", "min: 0.4")
    push(author, "change")
    run = forge.request("change")
    assert not run.passed and "min lowered" in run.log and "dntest: pass" in run.artifacts["summary.md"]
    label = re.search("'(weaker testing agreed .*?)'", run.log)[1]
    if isinstance(forge, GitHub):
        assert all(words in forge.state["comments"][0]["body"] for words in (label, "min lowered"))
    assert_verdict(forge.request("change", ["bug", label]), "pass")

    edit(SPEC, "min: 0.4", "min: 0.1")
    Path("train.sh").write_text("")  # It ends the test early, and must not hide the weakening.
    push(author, "change")
    assert "add the label" in forge.request("change", ["bug", label]).log


@pytest.mark.slow
@pytest.mark.parametrize("forge", [GitLab], indirect=True)
@pytest.mark.parametrize("merged_results", [True, False])
def test_a_request_is_not_blamed_for_weakening_on_main(forge, author, merged_results):
    Path("train.sh").write_text("")  # It ends the test early.
    push(author, "change")
    author.shell("git", "reset", "--hard", "HEAD^")
    edit(SPEC, "min: 0.5", "min: 0.4")
    push(author, "main")
    assert "The testing is as it was" in forge.request("change", merged_results=merged_results).log


@pytest.mark.slow
@pytest.mark.parametrize("forge", [GitLab], indirect=True)
def test_another_schedule_does_not_retrain(forge):
    assert forge.weekly(RETRAIN=None).log == ""
