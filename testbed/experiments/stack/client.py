"""The shop's customers, who time each request themselves: client.py ADDRESS SETTINGS OUT.

A request's time runs from before any connect to its reply's last byte, or to giving up.
If there is a file trace.csv, each request is logged there with its id, as the shop logs its own.
"""

import json
import os
import random
import signal
import socket
import ssl
import sys
import time

ADDRESS, SETTINGS, OUT = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
PATIENCE_SECS = 2.5
HEADERS = "Host: shop\r\nUser-Agent: " + "customer " * 12 + "\r\nAccept: */*\r\n"


def connect(context):
    plain = socket.create_connection((ADDRESS, 443), timeout=10)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    secure = context.wrap_socket(plain)
    secure.settimeout(PATIENCE_SECS)
    return secure


def fetch(connection, request):
    connection.sendall(request)
    reply = b""
    while b"\r\n\r\n" not in reply:
        reply += take(connection)
    head, _, body = reply.partition(b"\r\n\r\n")
    left = int(head.split(b"Content-Length: ")[1].split()[0]) - len(body)
    while left:
        left -= len(take(connection))
    return head.startswith(b"HTTP/1.1 200")


def take(connection):
    data = connection.recv(1 << 16)
    if not data:
        raise ConnectionResetError
    return data


def hang_up(connection, says_goodbye):
    """curl sends a closing alert and does not wait for an answer. Python's own clients send none."""
    if says_goodbye:
        connection.setblocking(False)
        try:
            connection.unwrap()
        except OSError:
            pass
    connection.close()


def customer(number):
    signal.alarm(SETTINGS["seconds"] + 60)
    chance = random.Random(1000 * SETTINGS["seed"] + number)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if number % 3 == 1:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    routes, shares = zip(*SETTINGS["routes"])
    connection, lines, trace = None, [], []
    due = time.monotonic()
    end = due + SETTINGS["seconds"]
    while (due := due + chance.expovariate(SETTINGS["per_sec"] / SETTINGS["customers"])) < end:
        if time.monotonic() > end:
            break
        time.sleep(max(0, due - time.monotonic()))
        [route] = chance.choices(routes, shares)
        method, body = ("POST", "x" * 600) if route == "order" else ("GET", "")
        name = f"{number:02}-{len(lines):05}"
        path = f"/{route}/{chance.randrange(1, 500)}/{name}"
        request = f"{method} {path} HTTP/1.1\r\n{HEADERS}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        start_us, started = time.time_ns() // 1000, time.monotonic_ns()
        try:
            connection = connection or connect(context)
            failed = not fetch(connection, request)
            trace.append(f"443,{connection.getsockname()[1]},{start_us},{time.time_ns() // 1000},{name}\n")
        except OSError:
            failed = True
        lines.append(f"{start_us},{route},{(time.monotonic_ns() - started) // 1000},{str(failed).lower()}\n")
        if connection and (failed or number < SETTINGS["reconnecting"]):
            hang_up(connection, says_goodbye=number % 2 == 0)
            connection = None
    if connection:
        hang_up(connection, says_goodbye=number % 2 == 0)
    with open(OUT, "a") as out:
        out.write("".join(lines))
    if os.path.exists("trace.csv"):
        with open("trace.csv", "a") as out:
            out.write("".join(trace))


def main():
    with open(OUT, "w") as out:
        out.write("start_us,route,latency_us,failed\n")
    # A process each, so that none waits for another's turn at the interpreter.
    for number in range(SETTINGS["customers"]):
        if os.fork() == 0:
            customer(number)
            return 0
    return max(os.wait()[1] != 0 for _ in range(SETTINGS["customers"]))


sys.exit(main())
