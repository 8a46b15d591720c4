"""A quiet service and its client: quiet.py serve PORT, or quiet.py ask ADDRESS PORT STEP...

A step is a number of milliseconds for the server to sleep, or `drop` for it to close unanswered. Request N
is N + 1,000 bytes long. The client prints how many microseconds each took, and keeps its connection while it can.
"""

import socket
import socketserver
import sys
import time


class Sleeper(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            if line.strip() == b"drop":
                return
            time.sleep(int(line) / 1000)
            self.wfile.write(bytes(500))


def serve(port):
    with socketserver.ThreadingTCPServer(("", int(port)), Sleeper) as server:
        print("listening", flush=True)
        server.serve_forever()


def ask(address, port, *steps):
    server = None
    for number, step in enumerate(steps):
        began = time.monotonic_ns()
        server = server or socket.create_connection((address, int(port)), timeout=20)
        server.sendall(step.encode().ljust(number + 999) + b"\n")
        if not server.recv(500):
            server.close()
            server = None
        print((time.monotonic_ns() - began) // 1000)
        time.sleep(0.01)


{"serve": serve, "ask": ask}[sys.argv[1]](*sys.argv[2:])
