"""Real DVC, in processes that are forked from one which has imported the libraries already.

Each stage is still a process of its own, but is spared seconds of imports. TensorFlow is not among them.
"""

import multiprocessing
import os
import shlex
import sys
import tempfile
from pathlib import Path

STEPS = ("checking", "preflight", "fitting", "generating", "scoring", "reporting")
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [
        *("dvc.cli", "dvc.cli.parser", "dvc.repo.reproduce", "dvc.scm", "dvc.stage.run", "dvc_data.index", "pygit2"),
        *("dvc.lock", "dvc.repo.datasets", "dvc.repo.plots", "networkx", "dntest.pipeline.runner"),
        *("great_expectations", "pyarrow.dataset", "pyarrow.parquet", "dntest.cli", "dntest.data.checking"),
        *(f"dntest.pipeline.steps.{name}" for name in STEPS),
    ]
)


def dvc(arguments, environment):
    """The exit code, and all that was printed."""
    with tempfile.NamedTemporaryFile() as log:
        return _finish(SERVER, _dvc, arguments, Path.cwd(), environment, log.name), Path(log.name).read_text()


def _finish(context, function, *arguments):
    process = context.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _enter(folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ |= environment


def _dvc(arguments, folder, environment, log):
    from dvc.cli import main
    from dvc.stage import run

    def run_stage(executable, command, **options):
        if not command.startswith("dntest "):
            in_a_shell(executable, command, **options)
        elif code := _finish(multiprocessing.get_context("fork"), _dntest, command, options["cwd"], options["env"]):
            raise run.StageCmdFailedError(command, code)

    _enter(folder, environment)
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    in_a_shell, run._run = run._run, run_stage
    sys.exit(main(list(arguments)))


def _dntest(command, folder, environment):
    from dntest.cli import main

    _enter(folder, environment)
    main(shlex.split(command)[1:])
