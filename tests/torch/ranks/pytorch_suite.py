# SPDX-License-Identifier: Apache-2.0
"""Runs PyTorch's own distributed_test on sml: python pytorch_suite.py SHARD SHARDS [NAME_PART]

The tests are PyTorch's, unchanged. Their ranks are forks, and none is skipped for the backend's
name. One that fails is run on Gloo too, and counts against sml if it passes there.
"""

import collections
import logging
import os
import re
import sys
import unittest

import forking

BY_NAME = re.compile(r"gloo|nccl|mpi|ucc|backend", re.IGNORECASE)


def load_suite():
    size = len(forking.rank_environments())
    os.environ.update(BACKEND="sml", WORLD_SIZE=str(size), INIT_METHOD="file://")
    from torch.testing._internal import common_distributed, common_utils

    def skip_if(condition, reason):
        return unittest.skipIf(condition and not BY_NAME.search(reason), reason)

    common_utils.skip_but_pass_in_sandcastle_if = skip_if
    common_utils.skip_but_pass_in_sandcastle = lambda reason: skip_if(True, reason)
    common_distributed.skip_if_no_gpu = unittest.skip("It needs GPUs")
    # It asks for 8 ranks, but its tests use ranks 0 to 2.
    common_distributed.skip_if_small_worldsize = lambda test: test
    from torch.testing._internal.distributed import distributed_test as suite

    suite.PROFILING_SUPPORTED_BACKENDS.append("sml")
    suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append("sml")
    return suite


def case_class(suite):
    class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            suite.INIT_METHOD = os.environ["INIT_METHOD"]  # a new file for each test
            self._start_processes(forking.Rank)

        def _test_accumulate_gradients_no_sync(self, *arguments, **keywords):
            suite.BACKEND = "gloo"  # it makes its CPU model only for that name; the group stays
            super()._test_accumulate_gradients_no_sync(*arguments, **keywords)

    return Case


def run(suite, case, name, backend):
    """The outcome, and what went wrong."""
    os.environ["BACKEND"] = suite.BACKEND = backend
    result = unittest.TestResult()
    case(name).run(result)
    if problems := result.errors + result.failures:
        return "failed", problems[0][1]
    return ("skipped" if result.skipped else "passed"), ""


def main(shard, shards, name_part=""):
    suite = load_suite()
    import torch._dynamo  # noqa: F401 - each rank of each DDP test would import it

    logging.disable(logging.ERROR)  # each failure is printed once, below
    case = case_class(suite)
    names = [name for name in unittest.TestLoader().getTestCaseNames(case) if name_part in name]
    counts = collections.Counter()
    for name in names[int(shard) :: int(shards)]:
        outcome, problem = run(suite, case, name, "sml")
        if outcome == "failed":
            on_gloo = run(suite, case, name, "gloo")[0]
            outcome = "FAILED" if on_gloo == "passed" else "failed on Gloo too"
        counts[outcome] += 1
        print(f"{name}: {outcome}\n{problem}", end="", flush=True)
    print(dict(counts))
    return bool(counts["FAILED"] or not counts["passed"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
