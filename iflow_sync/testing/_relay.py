"""The child process of `ScriptedAgent.command`: it joins its stdio to the agent's socket.

The script and its state stay in the test's process, so every child shares them. This file is
run by path with no site packages, to start quickly.
"""

import os
import socket
import struct
import sys
import threading

# Whether this is the last packet (whose body is for stderr), the exit status, the body's size.
HEADER = struct.Struct("!?qQ")


def _forward_stdin(sock: socket.socket) -> None:
    try:
        while data := os.read(0, 1 << 16):
            sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
    except OSError:
        pass  # The main thread sees the same end.


def _relay(port: str, name: str) -> int:
    sock = socket.socket()
    sock.connect(("127.0.0.1", int(port)))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.sendall(f"{name}\n".encode())
    threading.Thread(target=_forward_stdin, args=(sock,), daemon=True).start()
    reader = sock.makefile("rb")
    while len(header := reader.read(HEADER.size)) == HEADER.size:
        last, status, size = HEADER.unpack(header)
        stream = sys.stderr.buffer if last else sys.stdout.buffer
        stream.write(reader.read(size))
        stream.flush()
        if last:
            return int(status)
    return 0


if __name__ == "__main__":
    try:
        os._exit(_relay(*sys.argv[1:3]))
    except OSError as error:
        print(f"Lost the ScriptedAgent; is its `with` block over? {error}", file=sys.stderr)
        os._exit(1)
