# SPDX-License-Identifier: Apache-2.0
"""The processes of one command, a rank each."""

from collections.abc import Sequence

from .process import Process, describe_status, poll_until
from .spec import ClusterError


class Job:
    def __init__(self, ranks: Sequence[Process]):
        self.ranks = list(ranks)

    @property
    def statuses(self) -> list[int | None]:
        return [rank.poll() for rank in self.ranks]

    @property
    def outputs(self) -> list[str]:
        """Each rank's standard output and error, if they are captured."""
        return [rank.output for rank in self.ranks]

    @property
    def finished(self) -> bool:
        return None not in self.statuses

    @property
    def succeeded(self) -> bool:
        return all(status == 0 for status in self.statuses)

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether every rank has ended."""
        return poll_until(lambda: self.finished, timeout)

    def finish(self, timeout: float) -> "Job":
        """Waits and closes. Raises ClusterError, with all output, unless every rank succeeds."""
        try:
            if not self.wait(timeout):
                raise ClusterError(f"the job still ran after {timeout} s\n{self.report()}")
            if not self.succeeded:
                raise ClusterError(f"the job failed\n{self.report()}")
        finally:
            self.close()
        return self

    def close(self) -> None:
        for rank in self.ranks:
            rank.close()

    def report(self) -> str:
        """Each rank's state and output, for a message about a failure."""
        states = ["is running" if s is None else describe_status(s) for s in self.statuses]
        return "\n".join(
            f"--- rank {rank} {state}\n{output}".rstrip()
            for rank, (state, output) in enumerate(zip(states, self.outputs, strict=True))
        )
