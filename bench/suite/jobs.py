# SPDX-License-Identifier: Apache-2.0
"""Starting the measuring programs, and reading their output."""

import json
from pathlib import Path
from typing import Any

from sml_local import ClusterError, Job, Spec
from sml_local.process import poll_until

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
TIMEOUT_SECONDS = 300


def records_of(job: Job) -> list[dict[str, Any]]:
    lines = job.finish(TIMEOUT_SECONDS).outputs[0].splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def wait_for_output(job: Job, text: str) -> None:
    poll_until(lambda: text in job.outputs[0] or any(job.statuses), TIMEOUT_SECONDS)
    if text not in job.outputs[0]:
        raise ClusterError(f"a job did not get going\n{job.report()}")


def job_variables(spec: Spec) -> dict[str, str]:
    """Where there are racks, sml sums in them."""
    return {"SML_RACKS": str(int(spec.racks > 1))}


def perf_command(size: int, *arguments: str) -> list[str]:
    return ["sml-perf", "--json", "--placement=in", f"-b{size}", f"-e{size}", *arguments]
