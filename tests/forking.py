"""Real `dntest` and `dvc` commands, in processes that are forked from one which has imported the libraries already.

Each command and each stage is still a process of its own, but is spared seconds of imports. TensorFlow is not among
them. With `KILL_AT=N` in its environment, a command is killed with all its stages just before its Nth rename or delete.
"""

import atexit
import marshal
import os
import pkgutil
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

PRELOADED = (
    *("dvc.cli", "dvc.cli.parser", "dvc.repo.reproduce", "dvc.scm", "dvc.stage.run", "dvc_data.index", "pygit2"),
    *("dvc.lock", "dvc.repo.datasets", "dvc.repo.plots", "networkx", "great_expectations", "pyarrow.dataset"),
    *("pyarrow.parquet", "matplotlib.backends.backend_agg", "dntest.cli"),
)


@cache
def variables():
    """Start the server, and return the environment variables that lead to it."""
    folder = tempfile.TemporaryDirectory(prefix="forking")
    address, shell = Path(folder.name, "socket"), Path(folder.name, "shell")
    shell.write_text(f"#!{sys.executable} -IS\n{Path(__file__).with_name('fork_shell.py').read_text()}")
    shell.chmod(0o755)
    server = subprocess.Popen([sys.executable, "-P", __file__, address], stdout=subprocess.PIPE)
    atexit.register(lambda: (server.kill(), folder.cleanup()))
    assert server.stdout.readline() == b"ready\n"
    return {"SHELL": str(shell), "FORK_SERVER": str(address)}


def _serve(address):
    for name in PRELOADED:
        import_module(name)
    for module in pkgutil.walk_packages(import_module("dntest.pipeline").__path__, "dntest.pipeline."):
        import_module(module.name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that nothing has to wait for the children.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as client:
                if not os.fork():
                    _answer(client)


def _answer(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    request, streams, _, _ = socket.recv_fds(client, 2**20, 2)
    command, folder, environment = marshal.loads(request)
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ |= environment
    threading.Thread(target=lambda: (client.recv(1), os.killpg(0, signal.SIGKILL)), daemon=True).start()
    if "KILL_AT" in os.environ:
        _arm_kill()
    program, *arguments = shlex.split(command)
    code = 2
    try:
        code = import_module(f"{program}.cli").main(arguments)
    except SystemExit as stop:
        code = stop.code
    except BaseException:
        traceback.print_exc()
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
        client.send(str(code or 0).encode())
    os._exit(0)


def _arm_kill():
    """The first process leads the group that is killed, and all of them count in one file."""
    leader = int(os.environ.setdefault("KILL_LEADER", str(os.getpid())))
    counter = os.open(f"{os.environ['FORK_SERVER']}.{leader}", os.O_CREAT | os.O_APPEND | os.O_WRONLY)

    def count(event, arguments):
        if event in ("os.rename", "os.remove") and ".dvc/" not in str(arguments[0]):
            os.write(counter, b".")
            if os.fstat(counter).st_size >= int(os.environ["KILL_AT"]):
                os.killpg(leader, signal.SIGKILL)
                os.killpg(0, signal.SIGKILL)

    sys.addaudithook(count)


if __name__ == "__main__":
    _serve(sys.argv[1])
