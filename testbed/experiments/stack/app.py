"""A shop, served by gunicorn. Each thread keeps one connection to PostgreSQL and one to Redis."""

import json
import os
import threading
import time

import psycopg2
import redis

own = threading.local()


def query(statement, *values):
    with own.database.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall()


def item(number):
    own.cache.incr(f"views:{number}")
    return query("SELECT id, name, stock, pg_sleep(0.01)::text FROM items WHERE id = %s", number)


def listing(number):
    own.cache.get(f"views:{number}")
    return query("SELECT id, name FROM items, pg_sleep(0.01) WHERE id >= %s LIMIT 400", number)


def order(number):
    own.cache.set(f"order:{number}", "x" * 200)
    return query("UPDATE items SET stock = stock - 1 WHERE id = %s RETURNING stock", number)


def report(number):
    return query("SELECT sum(stock), pg_sleep(0.05)::text FROM items WHERE id > %s", number)


def in_halves(body):
    yield body[: len(body) // 2]
    time.sleep(1.5)
    yield body[len(body) // 2 :]


ROUTES = {"item": item, "listing": listing, "order": order, "report": report, "feed": listing}


def application(request, respond):
    if not hasattr(own, "database"):
        own.database = psycopg2.connect(host=os.environ["DATABASE"], user="shop", dbname="postgres")
        own.database.autocommit = True
        own.cache = redis.Redis(os.environ["CACHE"])
    _, route, number = request["PATH_INFO"].split("/")
    request["wsgi.input"].read()
    body = json.dumps(ROUTES[route](int(number))).encode()
    headers = [("Content-Length", str(len(body)))]
    if route == "feed":
        respond("200 OK", [*headers, ("X-Accel-Buffering", "no")])
        return in_halves(body)
    respond("200 OK", headers)
    return [body]
