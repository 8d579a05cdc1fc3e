# SPDX-License-Identifier: Apache-2.0
"""Child processes and a scratch directory that never outlive their owner, even after SIGKILL."""

import contextlib
import fcntl
import os
import signal
import subprocess
import tempfile
import termios
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

from .spec import ClusterError

Command = Sequence[str | os.PathLike[str]]

MAX_TEMP_PATH = 48  # leaves room in a Unix socket's 108 bytes
OWNER_VARIABLE = "SML_LOCAL_DIRECTORY"  # marks descendants, which may leave their process group

# Makes the directory, so that it never exists unwatched. Each line of input lists the "live"
# process groups, or the "starting" one. Input ends when the owner is gone.
JANITOR = rf"""
trap '' HUP INT TERM PIPE
live= starting=
directory=$(mktemp -d -- "$1/sml-XXXXXXXX") || exit
printf '%s\n' "$directory"
while read -r kind groups; do
    if [ "$kind" = live ]; then live=$groups; else starting=$groups; fi
done
for group in $live $starting; do kill -s KILL -- "-$group"; done
for stray in $(grep -lxzF "{OWNER_VARIABLE}=$directory" /proc/[0-9]*/environ | cut -d/ -f3); do
    kill -s KILL "$stray"
done
rm -rf -- "$directory" || {{ sleep 1; rm -rf -- "$directory"; }}
"""


def poll_until(condition: Callable[[], object], timeout: float | None) -> bool:
    """Returns whether the condition became true within timeout seconds."""
    start = time.monotonic()
    pause = 0.002
    while not condition():
        if timeout is not None and time.monotonic() - start >= timeout:
            return False
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return True


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _detach() -> None:
    """Gives a new child a process group of its own, which the terminal neither signals nor stops.

    A new session would do both, but Linux also schedules each session as a group, and processes
    that share a core can then no longer yield it to each other.
    """
    os.setpgid(0, 0)
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        fcntl.ioctl(terminal, termios.TIOCNOTTY)


class Child(Protocol):
    """What a Process needs of a Popen."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    returncode: int | None

    def wait(self) -> int: ...


class Process:
    """The leader of a process group. It is reaped only by close(), so its id cannot be reused."""

    def __init__(self, owner: "Supervisor", popen: Child, log: Path | None):
        self._owner = owner
        self._popen = popen
        self.log = log
        self.pid = popen.pid
        self.stdin = popen.stdin
        self.stdout = popen.stdout

    @property
    def output(self) -> str:
        """What the process has written to its log so far."""
        return self.log.read_text(errors="replace") if self.log else ""

    def poll(self) -> int | None:
        """None while it runs, else its exit status, or the negated signal that ended it."""
        if self._popen.returncode is not None:
            return self._popen.returncode
        info = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if info is None:
            return None
        return info.si_status if info.si_code == os.CLD_EXITED else -info.si_status

    def wait(self, timeout: float | None = None) -> int | None:
        """Like poll(), once it has ended or the time has run out."""
        poll_until(lambda: self.poll() is not None, timeout)
        return self.poll()

    def signal(self, number: int, *, descendants: bool = False) -> None:
        if self._popen.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                (os.killpg if descendants else os.kill)(self.pid, number)

    def close(self) -> int:
        """Kills what is left of the process group, and returns the leader's status."""
        self.signal(signal.SIGKILL, descendants=True)
        self._owner.forget(self)
        for pipe in (self.stdin, self.stdout):
            if pipe:
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()
        return self._popen.wait()


def stop_all(processes: Sequence[Process], timeout: float, number: int = signal.SIGTERM) -> None:
    """Asks the processes to end, and kills those that have not within timeout seconds."""
    for process in processes:
        # In this order: SIGCONT cancels the stop that LeakSanitizer waits for at a program's exit.
        process.signal(signal.SIGCONT, descendants=True)
        process.signal(number, descendants=True)
    poll_until(lambda: all(process.poll() is not None for process in processes), timeout)
    for process in processes:
        process.close()


class Supervisor:
    def __init__(self) -> None:
        parent = tempfile.gettempdir()
        # Commas and the like would split the DPDK arguments that hold a path.
        if len(os.fsencode(parent)) > MAX_TEMP_PATH or set(parent) & set(",=[] \n"):
            parent = "/tmp"
        self._processes: list[Process] = []
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", JANITOR, "sml-janitor", parent],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # The janitor of a cluster around ours must let this one finish.
            env={name: value for name, value in os.environ.items() if name != OWNER_VARIABLE},
            start_new_session=True,
        )
        assert self._janitor.stdout
        with self._janitor.stdout as answers:
            answer = os.fsdecode(answers.readline().rstrip(b"\n"))
        self.directory = Path(answer)
        if not answer:
            self.close()
            raise ClusterError(f"cannot make a directory in {parent}; set TMPDIR to another place")

    def start(self, command: Command, *, log: Path | None = None, **options: Any) -> Process:
        """Takes Popen's options. Output that they do not redirect is appended to log, if given."""
        options.setdefault("stdin", subprocess.DEVNULL)
        options["env"] = {**options.get("env", os.environ), OWNER_VARIABLE: str(self.directory)}
        with contextlib.ExitStack() as stack:
            if log:
                file = stack.enter_context(log.open("ab"))
                options = {"stdout": file, "stderr": file, **options}
            try:
                popen = subprocess.Popen(command, preexec_fn=self._enlist, **options)  # noqa: PLW1509
            except OSError as error:
                self._tell_janitor("starting", [])
                raise ClusterError(f"cannot run {command[0]}: {error.strerror}") from error
        return self.adopt(popen, log)

    def adopt(self, child: Child, log: Path | None) -> Process:
        """Takes charge of a child of ours that leads a process group."""
        self._processes.append(Process(self, child, log))
        self._tell_janitor("live", [process.pid for process in self._processes])
        self._tell_janitor("starting", [])
        return self._processes[-1]

    def forget(self, process: Process) -> None:
        if process in self._processes:
            self._processes.remove(process)
            self._tell_janitor("live", [other.pid for other in self._processes])

    def close(self) -> None:
        while self._processes:
            self._processes[-1].close()
        assert self._janitor.stdin
        self._janitor.stdin.close()
        self._janitor.wait()

    def _enlist(self) -> None:
        """Runs in a new child, whose copy of the pipe keeps the janitor waiting for this."""
        _detach()
        self._tell_janitor("starting", [os.getpid()])

    def _tell_janitor(self, kind: str, groups: Sequence[int]) -> None:
        assert self._janitor.stdin
        self._janitor.stdin.write(f"{kind} {' '.join(map(str, groups))}\n".encode())
