# SPDX-License-Identifier: Apache-2.0
"""Runs checks as one rank of a job: python runner.py [--device cuda] MODULE[:CHECK]...

A check is a function named check_*, and every rank runs the same ones in the same order. Importing
PyTorch takes seconds, so one launch runs many, and with --fork it runs every rank.
"""

import argparse
import faulthandler
import importlib
import os
import signal
import sys
import time

from forking import run_ranks


def find_checks(argument):
    name, _, only = argument.partition(":")
    module = importlib.import_module(name)
    checks = [(module, key) for key in vars(module) if key.startswith(f"check_{only}")]
    assert checks, f"{argument} names no check"
    return checks


def run_checks(checks, device):
    for module, check in checks:
        start = time.monotonic()
        try:
            with module.setting(device) as setting:
                getattr(module, check)(setting)
        finally:
            sys.excepthook = sys.__excepthook__  # each init adds a prefix to tracebacks
        if os.environ["RANK"] == "0":
            print(f"ok {module.__name__}:{check} ({time.monotonic() - start:.1f} s)", flush=True)


def main():
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--fork", action="store_true")
    parser.add_argument("modules", nargs="+")
    options = parser.parse_args()
    checks = [check for argument in options.modules for check in find_checks(argument)]
    if not options.fork:
        run_checks(checks, options.device)
    elif not run_ranks(lambda: run_checks(checks, options.device)):
        sys.exit(1)
    print(f"all {len(checks)} checks passed", flush=True)


if __name__ == "__main__":
    main()
