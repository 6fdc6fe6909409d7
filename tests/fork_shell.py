"""A shell that hands `dntest` and `dvc` commands to the server in `forking.py`, and all others to /bin/sh.

DVC runs each stage as `$SHELL -c COMMAND`. This imports next to nothing, so that it starts at once.
"""

import marshal
import os
import socket
import sys

command = sys.argv[-1]
if not command.startswith(("dntest ", "dvc ")) or any(sign in command for sign in "&|;>$"):
    os.execv("/bin/sh", ["sh", "-c", command])

with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
    server.connect(os.environ["FORK_SERVER"])
    socket.send_fds(server, [marshal.dumps((command, os.path.abspath("."), dict(os.environ)))], [1, 2])  # noqa: PTH100
    sys.exit(int(server.recv(8) or 137))
