"""Enough of GitHub Actions and GitLab CI to run the recipes' own commands, with local remotes and no network.

Under a forge's folder lie `origin.git`, `storage` (the DVC remote), and a fresh shallow clone for each job.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from tests.support import ROOT, SPEC, environment

SECRET = "not-a-real-key"
BOT = "github-actions[bot]"
SETTINGS = {"SPEC": SPEC, "RESULTS": "results/check"}

# The recipes ask for the credentials right after `pip install`, so its stand-in leaves them where logins do.
PIP = f"""#!/bin/sh
test "$*" = "install -r requirements.txt" || exit 1
echo {SECRET} > gha-creds-1.json
echo KEY={SECRET} >> .env
echo "# {SECRET}" >> .dvc/config
"""
GH = f"""#!{sys.executable}
import json, os, subprocess, sys
from pathlib import Path

words, file = sys.argv[1:], Path(os.environ["FORGE_STATE"])
state, options = json.loads(file.read_text()), dict(zip(words, words[1:]))
assert os.environ["GH_TOKEN"]
if words[:2] == ["pr", "create"]:
    state["requests"].append(options | {{"body": Path(options["--body-file"]).read_text()}})
elif "--jq" in options:
    assert words[:2] == ["api", "repos/team/project/issues/7/comments"]
    subprocess.run(["jq", "-r", options["--jq"]], input=json.dumps(state["comments"]), text=True, check=True)
else:
    body = Path(options["--field"].removeprefix("body=@")).read_text()
    if options["--method"] == "POST":
        assert words[1] == "repos/team/project/issues/7/comments"
        state["comments"].append({{"id": len(state["comments"]), "user": {{"login": "{BOT}"}}, "body": body}})
    else:
        state["comments"][int(words[1].removeprefix("repos/team/project/issues/comments/"))]["body"] = body
file.write_text(json.dumps(state))
"""


@dataclass
class Run:
    """The outcome of one workflow or pipeline."""

    passed: bool = True
    log: str = ""
    artifacts: dict[str, str] = field(default_factory=dict)
    """The text of each published file, by its name."""

    def execute(self, script, folder, variables):
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        streams = {"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=folder, env=variables, **streams)
        self.log += done.stdout
        self.passed &= done.returncode == 0

    def publish(self, path):
        for file in path.iterdir() if path.is_dir() else [path] * path.exists():
            self.artifacts[file.name] = file.read_text()


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout.strip()


def recipe(name):
    return YAML(typ="safe").load(ROOT / "recipes" / name)


class Forge:
    def __init__(self, folder):
        self.folder, self.origin = folder, folder / "origin.git"
        (folder / "bin").mkdir()
        for name, script in {"pip": PIP, "gh": GH}.items():
            (folder / "bin" / name).write_text(script)
            (folder / "bin" / name).chmod(0o755)
        self.state_file = folder / "state.json"
        self.state_file.write_text(json.dumps({"comments": [], "requests": []}))

    @property
    def state(self):
        return json.loads(self.state_file.read_text())

    @property
    def retrains(self):
        """The branches that weekly jobs have pushed."""
        return git(self.origin, "branch", "--list", "retrain/*", "--format=%(refname:short)").split()

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def check_out(self, folder, revision, depth):
        git(folder, "init", "--quiet")
        git(folder, "remote", "add", "origin", self.origin.as_uri())
        git(folder, "fetch", "--depth", str(depth), "origin", revision)
        git(folder, "checkout", "--detach", "FETCH_HEAD")

    def merged(self, branch):
        """The commit that merging the branch into main would give."""
        tree = git(self.origin, "merge-tree", "--write-tree", "main", branch)
        commit = git(self.origin, "commit-tree", tree, "-p", "main", "-p", branch, "-m", "Merge")
        git(self.origin, "update-ref", "refs/merged", commit)
        return commit

    def variables(self, given):
        """A runner has no Git identity, and this one can reach nothing but files."""
        own = {"FORGE_STATE": str(self.state_file), "GIT_ALLOW_PROTOCOL": "file"}
        found = {key: value for key, value in environment(own).items() if not re.match("GIT_(AUTHOR|COMMITTER)", key)}
        return found | given | SETTINGS | {"PATH": os.pathsep.join([str(self.folder / "bin"), found["PATH"]])}


class GitHub(Forge):
    def weekly(self):
        return self._run("weekly.yml", "main", {})

    def request(self, branch, labels=()):
        event = {
            "github.event.pull_request.number": "7",
            "github.event.pull_request.head.sha": git(self.origin, "rev-parse", branch),
            "join(github.event.pull_request.labels.*.name, ',')": ",".join(labels),
        }
        return self._run("pull-request.yml", self.merged(branch), event)

    def _run(self, name, revision, event):
        workflow, run, checkout, temporary = recipe(f"github/{name}"), Run(), self.new_folder(), self.new_folder()
        assert workflow["defaults"]["run"]["shell"] == "bash"  # That is what gives `pipefail`.
        context = event | {f"env.{key}": value for key, value in SETTINGS.items()}
        context |= {"github.repository": "team/project", "github.token": "token", "runner.temp": str(temporary)}
        context |= {"github.server_url": "https://forge.invalid", "github.run_id": "1", "github.run_attempt": "1"}
        given = {"RUNNER_TEMP": str(temporary), "GITHUB_STEP_SUMMARY": f"{temporary}/step", "GITHUB_REF_NAME": "main"}

        def expanded(text):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context[found[1]], text)

        (job,) = workflow["jobs"].values()
        for step in job["steps"]:
            holds = {"success()": run.passed, "failure()": not run.passed, "always()": True, "!cancelled()": True}
            holds["github.event.pull_request.head.repo.full_name == github.repository"] = True
            if not all(holds[part] for part in step.get("if", "success()").strip("${ }").split(" && ")):
                continue
            action, options = step.get("uses", "").partition("@")[0], step.get("with", {})
            if action == "actions/checkout":
                self.check_out(checkout, revision, options.get("fetch-depth", 1))
            elif action == "actions/upload-artifact":
                for path in expanded(options["path"]).splitlines():
                    run.publish(checkout / path)
            elif action != "actions/setup-python":
                own = {key: expanded(value) for key, value in (workflow["env"] | step.get("env", {})).items()}
                run.execute(step["run"], checkout, self.variables(given | own))
        return run


class GitLab(Forge):
    def weekly(self, **schedule):
        git(self.origin, "config", "receive.advertisePushOptions", "true")
        given = {"CI_PIPELINE_SOURCE": "schedule", "RETRAIN": "true", "CI_COMMIT_BRANCH": "main", "CI_JOB_ID": "1"}
        given |= {"GITLAB_USER_NAME": "Owner", "GITLAB_USER_EMAIL": "owner@example.invalid", "PUSH_TOKEN": SECRET}
        given |= {"CI_SERVER_FQDN": "forge.invalid", "CI_PROJECT_PATH": "team/project"}
        given |= {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{self.origin.as_uri()}.insteadOf",
            "GIT_CONFIG_VALUE_0": f"https://oauth2:{SECRET}@forge.invalid/team/project.git",
        }
        return self._run("main", given | schedule)

    def request(self, branch, labels=(), merged_results=True):
        given = {
            "CI_PIPELINE_SOURCE": "merge_request_event",
            "CI_MERGE_REQUEST_LABELS": ",".join(labels),
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": git(self.origin, "merge-base", "main", branch),
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": git(self.origin, "rev-parse", "main") if merged_results else "",
        }
        return self._run(self.merged(branch) if merged_results else branch, given)

    def _run(self, revision, given):
        content, run = recipe("gitlab/dntest.yml"), Run()

        def joined(script):
            return script if isinstance(script, str) else "\n".join(map(joined, script))

        def holds(rule):
            return all(given.get(key) == value for key, value in re.findall(r'\$(\w+) == "(\w+)"', rule["if"]))

        for entry in content.values():
            if "extends" in entry and any(map(holds, entry["rules"])):
                job, checkout = content[entry["extends"]] | entry, self.new_folder()
                variables = self.variables(content["variables"] | given)
                self.check_out(checkout, revision, depth=1)
                run.execute(joined([job["before_script"], job["script"]]), checkout, variables)
                run.execute(joined(job.get("after_script", [])), checkout, variables)
                if (artifacts := job["artifacts"]) and (run.passed or artifacts.get("when") == "always"):
                    for path in [*artifacts["paths"], artifacts["reports"]["junit"]]:
                        run.publish(checkout / path.replace("$RESULTS", SETTINGS["RESULTS"]))
                shutil.rmtree(checkout)
        return run
