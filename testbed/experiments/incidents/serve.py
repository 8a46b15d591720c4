"""An HTTP server whose handler does what its options say. gunicorn can run it too, with its options in $HANDLER."""

import argparse
import asyncio
import hashlib
import http.client
import http.server
import mmap
import os
import random
import shlex
import socket
import threading
import time

SO_MAX_PACING_RATE = 47

parser = argparse.ArgumentParser()
parser.add_argument("--reply", type=int, default=1, help="kB")
parser.add_argument("--hash", type=int, default=0, help="rounds of key stretching")
parser.add_argument("--sleep", type=float, default=0)
parser.add_argument("--lock", action="store_true", help="hold one lock while asleep")
parser.add_argument("--touch", help="a file that is mapped, and read at random")
parser.add_argument("--call", help="a host to ask first")
parser.add_argument("--nagle", action="store_true")
parser.add_argument("--send-buffer", type=int)
parser.add_argument("--pacing", type=int, help="bytes a second")
parser.add_argument("--backlog", type=int, default=512)
parser.add_argument("--event-loop", action="store_true")
options = parser.parse_args(None if __name__ == "__main__" else shlex.split(os.environ["HANDLER"]))
PORT, REPLY = int(os.environ["PORT"]), bytes(1000 * options.reply)
lock, own = threading.Lock(), threading.local()
if options.touch:
    pages = mmap.mmap(os.open(options.touch, os.O_RDONLY), 0, prot=mmap.PROT_READ)
    pages.madvise(mmap.MADV_RANDOM)


def work():
    if options.hash:
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", options.hash)
    if options.sleep:
        with lock if options.lock else threading.Lock():
            time.sleep(options.sleep)
    if options.touch:
        sum(pages[random.randrange(len(pages))] for _ in range(400))
    if options.call:
        own.upstream = getattr(own, "upstream", None) or http.client.HTTPConnection(options.call, PORT)
        own.upstream.request("GET", "/reply")
        own.upstream.getresponse().read()


def application(request, respond):
    work()
    respond("200 OK", [("Content-Length", str(len(REPLY)))])
    return [REPLY]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = not options.nagle

    def setup(self):
        super().setup()
        for name, value in [(socket.SO_SNDBUF, options.send_buffer), (SO_MAX_PACING_RATE, options.pacing)]:
            if value:
                self.connection.setsockopt(socket.SOL_SOCKET, name, value)

    def answer(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                self.rfile.read(size + 2)
            self.rfile.readline()
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        work()
        self.send_response_only(200)
        self.send_header("Content-Length", len(REPLY))
        self.end_headers()
        self.wfile.write(REPLY)

    do_GET = do_POST = do_PUT = answer


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = options.backlog


class Blocking(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, _):
        work()
        self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(REPLY), REPLY))


async def run_event_loop():
    server = await asyncio.get_running_loop().create_server(Blocking, "0.0.0.0", PORT)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(run_event_loop()) if options.event_loop else Server(("", PORT), Handler).serve_forever()
