"""Asks nginx at an even rate, and notes when each reply came: steady.py ADDRESS PER_SECOND SECONDS LOG.

Request N is N + 1,000 bytes long, so a row says which request it was.
"""

import socket
import sys
import time

address, per_second, seconds, log_path = sys.argv[1:]
HEAD = b"GET /object HTTP/1.1\r\nHost: testbed\r\nRange: bytes=0-99\r\n"
BODY = bytes(100)

with socket.create_connection((address, 80), timeout=20) as server, open(log_path, "w", buffering=1) as log:
    for number in range(int(per_second) * int(seconds)):
        padding = number + 1000 - len(HEAD) - len(b"\r\n")
        lines = [padding % 500 + 500] + [500] * (padding // 500 - 1)
        server.sendall(HEAD + b"".join(b"X:".ljust(length - 2, b"x") + b"\r\n" for length in lines) + b"\r\n")
        reply = b""
        while not reply.endswith(BODY):
            more = server.recv(4096)
            assert more, reply
            reply += more
        print(time.time_ns() // 1000, file=log)
        time.sleep(1 / int(per_second))
