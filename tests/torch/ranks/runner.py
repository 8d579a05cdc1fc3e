# SPDX-License-Identifier: Apache-2.0
"""Runs checks as one rank of a job: python runner.py [--device cuda] MODULE[:CHECK]...

A check is a function named check_*, and every rank runs the same ones in the same order. Importing
PyTorch takes seconds, so one launch runs many.
"""

import argparse
import faulthandler
import importlib
import signal
import sys
import time


def main():
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("modules", nargs="+")
    options = parser.parse_args()
    passed = 0
    for argument in options.modules:
        name, _, only = argument.partition(":")
        module = importlib.import_module(name)
        checks = [key for key in vars(module) if key.startswith(f"check_{only}")]
        assert checks, f"{argument} names no check"
        for check in checks:
            start = time.monotonic()
            try:
                with module.setting(options.device) as setting:
                    getattr(module, check)(setting)
            finally:
                sys.excepthook = sys.__excepthook__  # each init adds a prefix to tracebacks
            print(f"ok {name}:{check} ({time.monotonic() - start:.1f} s)", flush=True)
            passed += 1
    print(f"all {passed} checks passed", flush=True)


if __name__ == "__main__":
    main()
