# SPDX-License-Identifier: Apache-2.0
"""Two ranks: rank 1 sends to rank 0 without end, over one TCP connection that uses cubic."""

import os
import socket

from sml_local.process import poll_until

RAMP_BYTES = 4 << 20  # by then, slow start has filled the queue

address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
buffer = bytearray(1 << 18)
if os.environ["RANK"] == "0":
    connection, _ = socket.create_server(address).accept()
    connection.recv(RAMP_BYTES, socket.MSG_WAITALL)
    print("flowing", flush=True)
    while connection.recv_into(buffer, 0, socket.MSG_WAITALL):
        pass
else:
    connection = socket.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
    poll_until(lambda: connection.connect_ex(address) == 0, None)
    while True:
        connection.sendall(buffer)
