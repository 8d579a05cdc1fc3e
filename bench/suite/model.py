# SPDX-License-Identifier: Apache-2.0
"""Contenders, and the rows that compare them with each other or with a limit."""

from dataclasses import dataclass

from sml_local import Spec

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Training:
    """Work with a pretrained model, in place of a contender's plain sum."""

    task: str  # one of those in training_rank.py
    data: str  # what gradients.py saves for it
    wire: str = "exact"
    like_release: bool = False  # compare the weights with those that the release gives


@dataclass(frozen=True, eq=False)
class Contender:
    """A program on a cluster. By default it does an in-place sum of f32."""

    label: str
    spec: Spec
    # sml-perf ("sml"), sml from "pytorch", "gloo", "mpi", the bare "memif" driver, a bare "udp"
    # loop, an "idle" group, or an "incast" in the simulator
    program: str = "sml"
    arguments: tuple[str, ...] = ()  # of the program; the simulator takes hosts, Mb/s and MTU
    # A "bulk" transfer, a group with a "late" rank, stats "polling", a "cubic" flow to host 1,
    # or the "cut" of a link
    # An aggregator may be "killed" or "frozen" under it.
    beside: str | None = None
    released: bool = False  # the last release's daemon, library and sml-perf
    # The rest is for PyTorch.
    training: Training | None = None
    tcp: str | None = None  # the hosts' congestion control; None: this machine's default
    link_loss: float = 0  # percent of the frames on the bridge, TCP's too
    pause: float = 0  # seconds before each call
    call: str = "all_reduce"  # or another of torch_rank.py's; in a "send", rank 0 sends to rank 1
    seconds: float | None = None  # of a size's timed calls; None: as the link needs
    other_groups: int = 0  # that have summed once, and stay open
    private: bool = False  # the ranks start daemons of their own
    sealed: bool = False  # those daemons have a key, and seal their groups


Point = tuple[Contender, int]  # with a size in bytes
Sample = dict[str, float]  # by metric


@dataclass(frozen=True)
class Row:
    """A metric of the subject, or its ratio to the baseline's."""

    name: str
    subject: Point
    baseline: Point | None = None
    metric: str = "gb_per_s"
    at_least: float | None = None
    at_most: float | None = None
    # memif's speed depends on whether two CPUs share a cache, which a hypervisor keeps changing.
    # A round counts if the subject's CPUs were "near", "far", or the "same" as the baseline's.
    cores: str | None = None
    ratio: bool = True  # if not, the baseline's figure is only shown

    @property
    def is_ratio(self) -> bool:
        return self.ratio and self.baseline is not None

    @property
    def points(self) -> list[Point]:
        return [self.subject, self.baseline] if self.baseline else [self.subject]


def versus(name: str, ours: Contender, peer: Contender, size: int, target: float | None) -> Row:
    return Row(name, (ours, size), (peer, size), at_least=target)
