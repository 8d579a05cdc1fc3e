#!python
# SPDX-License-Identifier: Apache-2.0
"""Installed under the name of each of the wheel's programs, and becomes that program."""

import os
import signal
import sys

import smlclient

name = os.path.basename(sys.argv[0])
command = [os.path.join(smlclient.__path__[0], "bin", name), *sys.argv[1:]]
if name == "sml-local":  # its own first line names the interpreter of the machine that built it
    command.insert(0, sys.executable)
for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the program
    signal.signal(number, signal.SIG_DFL)
os.execv(command[0], command)
