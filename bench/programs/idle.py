# SPDX-License-Identifier: Apache-2.0
"""idle.py LIBRARY: a rank that joins its group, meets the others once and then does nothing."""

import ctypes
import signal
import sys

sml = ctypes.CDLL(sys.argv[1])
sml.sml_last_error.restype = ctypes.c_char_p
client, group = ctypes.c_void_p(), ctypes.c_void_p()
if (
    sml.sml_connect(None, ctypes.byref(client))
    or sml.sml_group_join(client, None, ctypes.byref(group))
    or sml.sml_barrier(group, None)
):
    sys.exit(sml.sml_last_error().decode())
print("idle", flush=True)
signal.pause()
