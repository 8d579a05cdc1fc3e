# SPDX-License-Identifier: Apache-2.0
"""Starts a job's ranks as forks of this process, which has spent the seconds that imports take."""

import gc
import json
import multiprocessing
import multiprocessing.connection
import os


def rank_environments():
    """What jobs.run_forked() has passed: the variables that differ between ranks."""
    return json.loads(os.environ["RANK_ENVIRONMENTS"])


class Rank(multiprocessing.get_context("fork").Process):
    """Its target's first argument is its rank."""

    def start(self):
        gc.freeze()  # or a collection would copy every page
        super().start()
        gc.unfreeze()

    def run(self):
        os.environ.update(rank_environments()[self._args[0]])
        super().run()


def run_ranks(function):
    """Whether every rank has succeeded. The first failure ends the others."""
    size = len(rank_environments())
    done = multiprocessing.Barrier(size)

    def run(_rank):
        function()
        done.wait()  # rank 0 serves the store

    running = [Rank(target=run, args=(rank,)) for rank in range(size)]
    for process in running:
        process.start()
    try:
        while running:
            multiprocessing.connection.wait([process.sentinel for process in running])
            statuses = [process.exitcode for process in running]
            if any(statuses):
                print(f"ranks ended with {statuses}", flush=True)
                return False
            running = [p for p, status in zip(running, statuses, strict=True) if status is None]
        return True
    finally:
        for process in running:
            process.join(2)  # time to print its side of the failure
            process.kill()
