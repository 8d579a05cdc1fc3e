# SPDX-License-Identifier: Apache-2.0
"""Runs the contenders that sum real gradients or train a pretrained model."""

import functools
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sml_local
from sml_local import Cluster, ClusterError, Spec
from sml_local.forks import ForkServer

from .conditions import prepare_network
from .jobs import PROGRAMS, job_variables, records_of
from .model import Contender, Sample, Training

COUNTERS = ("tx_bytes", "packing_saved_bytes", "retransmits")  # of the first host, for the samples


@dataclass
class TrainingRunner:
    build: Path
    release: Path
    torch_python: Path
    warmup: int
    timed: int
    versions: set[str]  # shared with the other contenders
    _released_digests: dict[Training, list[str]] = field(default_factory=dict)

    def run(self, contender: Contender) -> Sample:
        record = self._record(contender)
        self.versions.add(record.pop("version"))
        digests = record.pop("digests", None)
        if contender.training and contender.training.like_release:
            pairs = zip(digests, self._digests_of_release(contender), strict=True)
            record["same_weights"] = 100 * sum(a == b for a, b in pairs) / len(digests)
        return record

    def _digests_of_release(self, contender: Contender) -> list[str]:
        """Bits do not depend on the links' speed, so the release gets unshaped ones."""
        training = contender.training
        assert training
        if training not in self._released_digests:
            spec = Spec(hosts=contender.spec.hosts)
            released = Contender("the release", spec, "pytorch", released=True, training=training)
            self._released_digests[training] = self._record(released)["digests"]
        return self._released_digests[training]

    @functools.cached_property
    def _pytorch(self) -> ForkServer:
        """Without smlclient, so that a rank can import a release's."""
        folders = [PROGRAMS, Path(sml_local.__file__).parents[1]]
        variables = {
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "OMP_NUM_THREADS": "1",
            "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        }
        return ForkServer([self.torch_python], ["training_rank"], variables)

    def _saved(self, name: str) -> Path:
        """Kept beside PyTorch's environment, which checkouts share."""
        path = self.torch_python.parents[2] / "gradients" / f"{name}.pt"
        if not path.exists():
            print(f"Computing {path}", flush=True)
            if subprocess.call([self.torch_python, PROGRAMS / "gradients.py", path]) != 0:
                raise ClusterError(f"cannot compute {name}; it needs a model from Hugging Face")
        return path

    def _released_package(self, folder: Path) -> Path:
        package = folder / "smlclient"
        shutil.copytree(self.release.parent / "python" / "smlclient", package)
        shutil.copy(self.release / "lib" / "libsmlclient.so", package)
        return folder

    def _record(self, contender: Contender) -> dict[str, Any]:
        training, is_sml = contender.training, contender.program != "gloo"
        assert training
        file = self._saved(training.data)
        build = self.release if contender.released else self.build
        with Cluster(contender.spec, build / "bin", start=False) as cluster:
            prepare_network(cluster, contender)
            if is_sml:
                cluster.start()
            options = {
                "task": training.task,
                "file": file,
                "backend": "sml" if is_sml else "gloo",
                "package": self._released_package(cluster.directory)
                if contender.released
                else build / "python",
                "exact": is_sml and training.wire == "exact" and contender.spec.racks == 1,
                "warmup": self.warmup,
                "timed": self.timed,
            }
            variables = {"SML_WIRE": training.wire, **job_variables(contender.spec)}
            job = self._pytorch.launch(cluster, "training_rank:main", options, env=variables)
            [record] = records_of(job)
            if is_sml and not contender.released:
                counters = cluster.hosts[0].stats()["counters"]
                record |= {name: counters[name] for name in COUNTERS}
            return record
