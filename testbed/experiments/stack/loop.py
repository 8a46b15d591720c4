"""The shop's `search` on asyncio, with a pool of connections to PostgreSQL and one to Redis. See app.py."""

import asyncio
import os
import random
import struct
import time

READY = b"Z\0\0\0\x05I"
idle = {5432: [], 6379: []}


def log(server_port, client_port, start_us, request):
    if os.path.exists("trace.csv"):
        with open("trace.csv", "a") as trace:
            trace.write(f"{server_port},{client_port},{start_us},{time.time_ns() // 1000},{request}\n")


def framed(body):
    return struct.pack("!I", 4 + len(body)) + body


async def connect(port):
    reader, writer = await asyncio.open_connection(os.environ["DATABASE" if port == 5432 else "CACHE"], port)
    if port == 5432:
        writer.write(framed(b"\0\x03\0\0user\0shop\0database\0postgres\0\0"))
        await reader.readuntil(READY)
    return reader, writer


async def call(port, message, ending, request):
    reader, writer = idle[port].pop() if idle[port] else await connect(port)
    start_us = time.time_ns() // 1000
    writer.write(message)
    await reader.readuntil(ending)
    log(port, writer.get_extra_info("sockname")[1], start_us, request)
    idle[port].append((reader, writer))


async def serve(reader, writer):
    while True:
        try:
            head = await reader.readuntil(b"\r\n\r\n")
        except asyncio.IncompleteReadError:
            return writer.close()
        start_us = time.time_ns() // 1000
        _, _, number, request = head.split()[1].decode().split("/")
        await call(6379, f"INCR views:{number}\r\n".encode(), b"\r\n", request)
        await call(5432, b"Q" + framed(b"SELECT pg_sleep(%.3f)\0" % random.uniform(0.1, 0.4)), READY, request)
        log(8000, writer.get_extra_info("peername")[1], start_us, request)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfound")


async def main():
    await (await asyncio.start_server(serve, "0.0.0.0", 8000)).serve_forever()


asyncio.run(main())
