"""A shop, served by gunicorn. Each thread keeps one connection to PostgreSQL and one to Redis.

Files in its folder change what it does. With `delay`, it sleeps for that many seconds in each request.
It takes a shared lock on `catalogue`. With `trace.csv`, it logs each request and call there.
"""

import contextlib
import fcntl
import json
import os
import random
import socket
import threading
import time

import psycopg2
import redis

own = threading.local()


@contextlib.contextmanager
def traced(server_port, client_port):
    start_us = time.time_ns() // 1000
    yield
    if os.path.exists("trace.csv"):
        with open("trace.csv", "a") as trace:
            trace.write(f"{server_port},{client_port},{start_us},{time.time_ns() // 1000},{own.request}\n")


def port_of(descriptor):
    with socket.socket(fileno=os.dup(descriptor)) as copy:
        return copy.getsockname()[1]


def query(statement, *values):
    if not hasattr(own, "database") or own.database.closed:
        own.database = psycopg2.connect(host=os.environ["DATABASE"], user="shop", dbname="postgres")
        own.database.autocommit = True
        own.database_port = port_of(own.database.fileno())
    with traced(5432, own.database_port), own.database.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall()


def cache(*command):
    if not hasattr(own, "cache"):
        own.cache = redis.Connection(os.environ["CACHE"])
    own.cache.connect()
    with traced(6379, own.cache._sock.getsockname()[1]):
        own.cache.send_command(*command)
        return own.cache.read_response()


def item(number):
    cache("INCR", f"views:{number}")
    return query("SELECT id, name, stock, pg_sleep(0.01)::text FROM items WHERE id = %s", number)


def listing(number):
    cache("GET", f"views:{number}")
    return query("SELECT id, name FROM items, pg_sleep(0.01) WHERE id >= %s LIMIT 400", number)


def order(number):
    cache("SET", f"order:{number}", "x" * 200)
    return query("UPDATE items SET stock = stock - 1 WHERE id = %s RETURNING stock", number)


def report(number):
    return query("SELECT sum(stock), pg_sleep(0.05)::text FROM items WHERE id > %s", number)


def search(number):
    """Every version of the shop has this route. All its messages are of one size, so that gives nothing away."""
    cache("INCR", f"views:{number}")
    query("SELECT pg_sleep(%s)::text", round(random.uniform(0.1, 0.4), 3))
    return "found"


def in_halves(body):
    yield body[: len(body) // 2]
    time.sleep(1.5)
    yield body[len(body) // 2 :]


ROUTES = {"item": item, "listing": listing, "order": order, "report": report, "feed": listing, "search": search}


def meet_faults():
    if os.path.exists("delay"):
        with open("delay") as delay:
            time.sleep(float(delay.read() or 0))
    if os.path.exists("catalogue"):
        with open("catalogue") as catalogue:
            fcntl.flock(catalogue, fcntl.LOCK_SH)


def application(request, respond):
    _, route, number, own.request = request["PATH_INFO"].split("/")
    request["wsgi.input"].read()
    with traced(8000, request["REMOTE_PORT"]):
        meet_faults()
        try:
            status, body = "200 OK", json.dumps(ROUTES[route](int(number))).encode()
        except (psycopg2.OperationalError, redis.ConnectionError):
            status, body = "503 Service Unavailable", b"Try later."
    headers = [("Content-Length", str(len(body)))]
    if route == "feed":
        respond(status, [*headers, ("X-Accel-Buffering", "no")])
        return in_halves(body)
    respond(status, headers)
    return [body]
