"""A client that prints the seconds that each request took, from before any connect to the reply's end or to giving up."""

import argparse
import os
import random
import socket
import time

parser = argparse.ArgumentParser()
parser.add_argument("protocol", choices=["http", "redis", "sql"])
parser.add_argument("request", nargs="?", default="/reply", help="a path, a command or a statement; WORKER stands for the worker's number")
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--seconds", type=float, default=3)
parser.add_argument("--pause", type=float, default=0.005, help="the mean wait between requests")
parser.add_argument("--together", action="store_true", help="all workers ask at the same moments")
parser.add_argument("--reconnect", action="store_true")
parser.add_argument("--body", type=int, default=0, help="bytes, written after the head")
parser.add_argument("--body-after", type=float, default=0)
parser.add_argument("--nagle", action="store_true")
parser.add_argument("--receive-buffer", type=int)
parser.add_argument("--patience", type=float, default=10)
options = parser.parse_args()
HOST, PORT = os.environ["SERVER"], int(os.environ["PORT"])


class Http:
    def __init__(self):
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, not options.nagle)
        if options.receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, options.receive_buffer)
        self.socket.settimeout(options.patience)
        self.socket.connect((HOST, PORT))
        self.reader = self.socket.makefile("rb")

    def ask(self, path):
        method = "POST" if options.body else "GET"
        self.socket.sendall(f"{method} {path} HTTP/1.1\r\nHost: lab\r\nContent-Length: {options.body}\r\n\r\n".encode())
        if options.body:
            if options.body_after:
                time.sleep(options.body_after)
            self.socket.sendall(bytes(options.body))
        head = b"".join(iter(self.read_line, b"\r\n"))
        assert b" 200 " in head, head
        self.reader.read(int(head.lower().split(b"content-length: ")[1].split()[0]))

    def read_line(self):
        if line := self.reader.readline():
            return line
        raise ConnectionResetError

    def close(self):
        self.reader.close()
        self.socket.close()


class Redis:
    def __init__(self):
        self.redis = redis.Redis(HOST, PORT, single_connection_client=True)
        self.close = self.redis.close

    def ask(self, command):
        self.redis.execute_command(*command.split("|"))


class Sql:
    def __init__(self):
        self.database = psycopg2.connect(host=HOST, port=PORT, user="lab", dbname="postgres")
        self.database.autocommit = True
        self.close = self.database.close

    def ask(self, statement):
        self.database.cursor().execute(statement)


def work(number, end):
    connect = {"http": Http, "redis": Redis, "sql": Sql}[options.protocol]
    chance, connection, lines = random.Random(number), None, []
    while time.monotonic() < end:
        time.sleep(options.pause - time.monotonic() % options.pause if options.together else options.pause * chance.uniform(0.5, 1.5))
        started, failed = time.monotonic(), False
        try:
            connection = connection or connect()
            connection.ask(options.request.replace("WORKER", str(number)))
        except OSError:
            failed = True
        lines.append(f"{time.monotonic() - started:.6f}\n")
        if connection and (failed or options.reconnect):
            connection.close()
            connection = None
    for line in lines:
        os.write(1, line.encode())


if options.protocol == "redis":
    import redis
if options.protocol == "sql":
    import psycopg2
end = time.monotonic() + options.seconds
# A process each, so that none waits for another's turn at the interpreter.
for number in range(options.workers):
    if os.fork() == 0:
        work(number, end)
        break
else:
    raise SystemExit(max([os.wait()[1] != 0 for _ in range(options.workers)]))
