# SPDX-License-Identifier: Apache-2.0
"""Forks ranks from one warm interpreter, where imports would take longer than the ranks' work.

A forked process becomes a child of the server's owner, so a Job treats it like any other.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import pkgutil
import subprocess
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .cluster import Cluster, Environment
from .job import Job
from .process import OWNER_VARIABLE, Command
from .spec import ClusterError

PR_SET_CHILD_SUBREAPER = 36

libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class _Request:
    function: str
    arguments: Sequence[Any]
    namespace_pid: int | None
    environment: Mapping[str, str]
    folder: Path
    log: Path


class _Child:
    """What a Process needs of a Popen."""

    stdin: IO[bytes] | None = None
    stdout: IO[bytes] | None = None
    returncode: int | None = None

    def __init__(self, pid: int):
        self.pid = pid

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode


class ForkServer:
    """It ends with its owner."""

    def __init__(self, python: Command, preloaded: Sequence[str], env: Mapping[str, str]):
        """env must let python find this package and the preloaded modules."""
        code = f"import {', '.join(preloaded)}, {__name__} as server; server.serve()"
        self._server = subprocess.Popen(
            [*python, "-uc", code],
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def launch(
        self,
        cluster: Cluster,
        function: str,
        *arguments: Any,
        placement: Sequence[int] | None = None,
        env: Environment | None = None,
    ) -> Job:
        """Like Cluster.launch(), for a function named "module:name". Arguments are pickled."""
        env = env or {}
        assert not any(name.startswith("LD_") for name in env), "a fork does not run the loader"
        placement = cluster.placement if placement is None else placement
        ranks = []
        for index, own in zip(placement, cluster.rank_environments(placement), strict=True):
            host, log = cluster.hosts[index], cluster.new_log()
            log.touch()
            variables = host.environment({**own, **env, OWNER_VARIABLE: str(cluster.directory)})
            pid = self._fork(
                _Request(
                    function, arguments, host.attachment.namespace_pid, variables, Path.cwd(), log
                )
            )
            ranks.append(cluster.supervisor.adopt(_Child(pid), log))
        return Job(ranks)

    def _fork(self, request: _Request) -> int:
        assert self._server.stdin
        assert self._server.stdout
        with _adopting_orphans(), contextlib.suppress(BrokenPipeError):
            self._server.stdin.write(pickle.dumps(request))
            self._server.stdin.flush()
            if answer := self._server.stdout.readline():
                return int(answer)
        raise ClusterError("the interpreter that forks ranks has ended")


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _adopting_orphans() -> Iterator[None]:
    _check(libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)))
    try:
        yield
    finally:
        _check(libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0)))


def serve() -> None:
    """Answers each request with a process id, once that process has been handed to the owner."""
    gc.freeze()  # or each child's collections would copy all of our pages
    with contextlib.suppress(EOFError):
        while request := pickle.load(sys.stdin.buffer):
            if (parent := os.fork()) == 0:
                if (child := os.fork()) == 0:
                    _run(request)
                os.setpgid(child, child)
                print(child, end="")
                os._exit(0)
            os.waitpid(parent, 0)
            print()
    gc.unfreeze()  # or extension modules report leaks at exit


def _run(request: _Request) -> None:
    status = 1
    try:
        _move(request)
        pkgutil.resolve_name(request.function)(*request.arguments)
        status = 0
    except BaseException as error:
        if isinstance(error, SystemExit) and isinstance(code := error.code or 0, int):
            status = code
        else:
            traceback.print_exc()
    finally:
        os._exit(status)


def _move(request: _Request) -> None:
    os.setpgid(0, 0)
    with open(os.devnull, "rb") as nothing, request.log.open("ab") as output:
        for descriptor, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), descriptor)
    for kind in ("user", "net") if request.namespace_pid else ():
        with open(f"/proc/{request.namespace_pid}/ns/{kind}", "rb") as namespace:
            if not os.path.samefile(namespace.name, f"/proc/self/ns/{kind}"):
                _check(libc.setns(namespace.fileno(), 0))
    os.environ.clear()
    os.environ.update(request.environment)
    os.chdir(request.folder)
