"""A gRPC server and its client, with raw bytes for messages. `grpc.go` says how they are run."""

import asyncio
import random
import sys
import time

import grpc

REPLY = b"hunter2 in a reply"
SLEEPS = {"Short": (200, 40), "Long": (600, 100), "Late": (600, 100), "Quick": (2, 2)}


class Shop(grpc.GenericRpcHandler):
    def service(self, details):
        method = details.method.rsplit("/", 1)[1]

        async def answer(_request, context):
            least, spread = SLEEPS.get(method, (0, 0))
            await asyncio.sleep((least + spread * random.random()) / 1000)
            if method == "Fail":
                await context.abort(grpc.StatusCode.UNAVAILABLE, "hunter2 in a status")
            return bytes(1_000_000) if method == "Large" else REPLY

        async def watch(_request, _context):
            for _ in range(4):
                yield REPLY
                await asyncio.sleep(0.02)

        if method == "Watch":
            return grpc.unary_stream_rpc_method_handler(watch)
        return grpc.unary_unary_rpc_method_handler(answer)


async def serve(address):
    server = grpc.aio.server(handlers=[Shop()])
    server.add_insecure_port(address)
    await server.start()
    print("listening", flush=True)
    await server.wait_for_termination()


async def call(channel, method):
    metadata = [("authorization", "Bearer hunter2"), ("cookie", "id=hunter2")]
    path, request = f"/lab.Shop/{method}", b"hunter2 in a request"
    try:
        if method == "Watch":
            async for _ in channel.unary_stream(path)(request, metadata=metadata):
                pass
            return 0
        pending = channel.unary_unary(path)(request, metadata=metadata)
        if method == "Late":
            asyncio.get_running_loop().call_later(0.3, pending.cancel)
        await pending
        return 0
    except asyncio.CancelledError:
        return grpc.StatusCode.CANCELLED.value[0]
    except grpc.RpcError as error:
        return error.code().value[0]


async def ask(address, calls, at_once, window, methods):
    options = [("grpc.enable_http_proxy", 0)]
    if window:
        options += [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", window)]

    async def work(first):
        await asyncio.sleep(0.005 * first)
        for index in range(first, calls, at_once):
            method, began = methods[index % len(methods)], time.monotonic_ns()
            code = await call(channel, method)
            print(method, code, (time.monotonic_ns() - began) // 1000)

    async with grpc.aio.insecure_channel(address, options) as channel:
        await channel.channel_ready()
        await asyncio.gather(*map(work, range(at_once)))


if sys.argv[1] == "serve":
    asyncio.run(serve(sys.argv[2]))
else:
    asyncio.run(ask(sys.argv[2], *map(int, sys.argv[3:6]), sys.argv[6:]))
