"""Both ends of the traffic that has broken other agents: peers.py SCENARIO SIDE IPV4 IPV6.

A scenario is a pair of functions, NAME_server and NAME_client, that each get a connected socket.
"""

import ctypes
import mmap
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time

PORT = 7000
SCENARIO, SIDE, ADDRESS, ADDRESS_V6 = sys.argv[1:]


def take(connection, count):
    buffer = memoryview(bytearray(min(count, 1 << 20)))
    while count:
        got = connection.recv_into(buffer[:count])
        assert got, "the peer closed early"
        count -= got


def give(connection, count):
    block = memoryview(bytes(min(count, 1 << 20)))
    while count:
        count -= connection.send(block[:count])


def ask(connection, request, response):
    give(connection, request)
    take(connection, response)


def answer(connection, request, response):
    take(connection, request)
    give(connection, response)


def abort(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def await_close(connection):
    try:
        while connection.recv(1 << 16):
            pass
    except ConnectionResetError:
        pass


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def tcp_info(connection):
    """Total retransmissions, cwnd and minimum RTT, at their offsets in struct tcp_info."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160)
    return [struct.unpack_from("I", info, offset)[0] for offset in (100, 80, 148)]


def old_server(connection):
    for _ in range(4):
        answer(connection, 100, 2000)


def old_client(connection):
    ask(connection, 100, 2000)
    open("connected", "w").close()
    await_file("attached")
    for _ in range(3):
        ask(connection, 100, 2000)


def large_close_server(connection):
    answer(connection, 50, 5_000_000)


def large_close_client(connection):
    ask(connection, 50, 5_000_000)


def splice_server(connection):
    with tempfile.TemporaryFile() as file:
        file.write(bytes(60_000))
        file.flush()
        read_end, write_end = os.pipe()
        assert os.splice(connection.fileno(), write_end, 70) == 70
        assert os.sendfile(connection.fileno(), file.fileno(), 0, 60_000) == 60_000
        take(connection, 30)
        assert os.splice(read_end, connection.fileno(), 70) == 70


def splice_client(connection):
    ask(connection, 70, 60_000)
    ask(connection, 30, 70)


def peek_server(connection):
    connection.recv(300, socket.MSG_PEEK | socket.MSG_WAITALL)
    time.sleep(0.2)
    take(connection, 300)
    for _ in range(5):
        give(connection, 200)


def peek_client(connection):
    for _ in range(3):
        give(connection, 100)
    take(connection, 1000)


def greeting_server(connection):
    give(connection, 78)
    for _ in range(2):
        answer(connection, 40, 500)
    await_close(connection)


def greeting_client(connection):
    take(connection, 78)
    for _ in range(2):
        ask(connection, 40, 500)
    give(connection, 5)


def upload_server(connection):
    time.sleep(0.3)
    answer(connection, 20_000_000, 20)


def upload_client(connection):
    ask(connection, 20_000_000, 20)


def stream_server(connection):
    for _ in range(115):
        give(connection, 1000)
        time.sleep(0.1)


def reset_server(connection):
    answer(connection, 60, 3000)
    time.sleep(0.1)
    abort(connection)


def reset_client(connection):
    give(connection, 60)
    await_close(connection)


def silence_server(connection):
    take(connection, 60)
    await_close(connection)


def silence_client(connection):
    give(connection, 60)
    time.sleep(0.5)
    assert socket.socket().connect_ex((ADDRESS, PORT + 1)) != 0


def idle_server(connection):
    answer(connection, 60, 600)
    await_close(connection)


def idle_client(connection):
    ask(connection, 60, 600)
    await_file("seen")


def huge_server(connection):
    answer(connection, 10, 4_500_000_000)
    answer(connection, 11, 12)


def huge_client(connection):
    ask(connection, 10, 4_500_000_000)
    ask(connection, 11, 12)


def delays_server(connection):
    time.sleep(0.3)
    take(connection, 10)
    give(connection, 100)
    take(connection, 10)
    time.sleep(0.2)
    give(connection, 100)
    answer(connection, 10, 100)
    time.sleep(2)
    give(connection, 100)


def delays_client(connection):
    for response in (100, 100, 200):
        ask(connection, 10, response)


def lossy_server(connection):
    answer(connection, 10, 3_000_000)
    take(connection, 1)
    print(*tcp_info(connection))


def lossy_client(connection):
    ask(connection, 10, 3_000_000)
    give(connection, 1)


def port_reuse_server(connection):
    for _ in range(3):
        with LISTENER.accept()[0] as again:
            answer(again, 20, 300)


def port_reuse_client(connection):
    for _ in range(3):
        with socket.create_connection((ADDRESS, PORT), source_address=("", 20_000)) as again:
            ask(again, 20, 300)
            await_close(again)
        time.sleep(0.1)


def crowd_server(connection):
    held = []
    for _ in range(10_000):
        held.append(LISTENER.accept()[0])
        answer(held[-1], 20, 300)
    await_close(connection)


def crowd_client(connection):
    held = []
    for _ in range(10_000):
        held.append(socket.create_connection((ADDRESS, PORT)))
        ask(held[-1], 20, 300)


def alongside_server(connection):
    answer(LISTENER.accept()[0], 20, 30_000)


def alongside_client(connection):
    socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(500), (ADDRESS, PORT))
    with socket.socket(socket.AF_INET6) as other:
        # A destination options header that holds only padding.
        other.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_DSTOPTS, bytes([0, 0, 1, 4, 0, 0, 0, 0]))
        other.connect((ADDRESS_V6, PORT))
        ask(other, 20, 30_000)


def uring_server(connection):
    """Receives and sends with one io_uring request each (IORING_OP_RECV is 27, and SEND 26)."""
    syscall = ctypes.CDLL(None).syscall
    parameters = ctypes.create_string_buffer(120)
    ring = syscall(425, 2, parameters)
    assert ring >= 0, "io_uring_setup failed"
    queues, entries = mmap.mmap(ring, 4096), mmap.mmap(ring, 128, offset=0x10000000)
    tail, results = (struct.unpack_from("I", parameters, offset)[0] for offset in (44, 100))
    buffer = ctypes.create_string_buffer(5000)
    for index, (operation, count) in enumerate([(27, 90), (26, 5000)]):
        struct.pack_into("BBHiQQI", entries, 0, operation, 0, 0, connection.fileno(), 0, ctypes.addressof(buffer), count)
        struct.pack_into("I", queues, tail, index + 1)
        assert syscall(426, ring, 1, 1, 1, None, None) == 1
        assert struct.unpack_from("i", queues, results + 16 * index + 8)[0] == count


def uring_client(connection):
    ask(connection, 90, 5000)


def multipath_server(connection):
    with socket.socket(proto=socket.IPPROTO_MPTCP) as other:
        other.bind(("", PORT + 2))
        other.listen()
        answer(connection, 1, 2)
        subflows = other.accept()[0]
        answer(subflows, 20, 30_000)
        await_close(subflows)


def multipath_client(connection):
    ask(connection, 1, 2)
    with socket.socket(proto=socket.IPPROTO_MPTCP) as other:
        other.connect((ADDRESS, PORT + 2))
        ask(other, 20, 30_000)


def capped_server(connection):
    so_max_pacing_rate = 47
    connection.setsockopt(socket.SOL_SOCKET, so_max_pacing_rate, 200_000)
    answer(connection, 10, 500_000)


def capped_client(connection):
    ask(connection, 10, 500_000)


def pauses_server(connection):
    for rpc in range(30):
        answer(connection, 100, 500)
        if rpc % 10 == 5:
            time.sleep(2.2)
        give(connection, 500)
    await_close(connection)


def pauses_client(connection):
    for _ in range(30):
        ask(connection, 100, 1000)


def hang_server(connection):
    take(connection, 100)
    await_close(connection)


def hang_client(connection):
    give(connection, 100)
    await_file("seen")


def bulk_server(connection):
    for _ in range(4):
        answer(connection, 100, 150_000)
    await_close(connection)


def bulk_client(connection):
    open("connected", "w").close()
    await_file("attached")
    for _ in range(4):
        ask(connection, 100, 150_000)


def cut_short_server(connection):
    """A record ends in mid-segment, with more waiting behind it."""
    take(connection, 100)
    for size in [40_000, 700, 40_000]:
        connection.sendall(bytes(size), socket.MSG_EOR)
    await_close(connection)


def cut_short_client(connection):
    ask(connection, 100, 80_700)


def sockmap_server(connection):
    """Has the kernel read in softirq, through a stream parser that passes every byte on."""

    def bpf(command, layout, *values):
        attributes = ctypes.create_string_buffer(struct.pack(layout, *values), 128)
        result = ctypes.CDLL(None).syscall(321, command, attributes, 128)
        assert result >= 0, f"bpf command {command} failed"
        return result

    map_create, map_update, program_load, program_attach = 0, 2, 5, 8
    sockets = bpf(map_create, "IIII", 15, 4, 4, 1)
    # The parser gives the buffer's length, and the verdict is SK_PASS.
    for attach_type, instruction in [(4, "6110000000000000"), (5, "b700000001000000")]:
        code = ctypes.create_string_buffer(bytes.fromhex(instruction + "9500000000000000"))
        licence = ctypes.create_string_buffer(b"GPL")
        program = bpf(program_load, "IIQQ", 14, 2, ctypes.addressof(code), ctypes.addressof(licence))
        bpf(program_attach, "III", sockets, program, attach_type)
    answer(connection, 100, 2000)
    key, value = ctypes.c_uint32(0), ctypes.c_uint32(connection.fileno())
    bpf(map_update, "IQQ", sockets, ctypes.addressof(key), ctypes.addressof(value))
    open("mapped", "w").close()
    for _ in range(5):
        answer(connection, 100, 2000)
    print(os.getpid())


def sockmap_client(connection):
    ask(connection, 100, 2000)
    await_file("mapped")
    for _ in range(5):
        ask(connection, 100, 2000)


def kernel_counts():
    """Nanoseconds running, runnable and throttled. The first is brought up to date when a thread sleeps."""
    stat = dict(line.split() for line in open(os.environ.get("CPU_STAT", os.devnull)))
    throttled = stat.get("throttled_time") or stat.get("throttled_usec", "0") + "000"
    return [int(count) for count in [*open("/proc/self/schedstat").read().split()[:2], throttled]]


def burning_server(connection):
    """Prints how far the kernel's counts rose over twenty RPCs."""
    os.sched_setaffinity(0, {0})
    answer(connection, 100, 100)
    await_file("attached")
    kernel_counts()
    answer(connection, 100, 100)
    before = kernel_counts()
    for _ in range(20):
        take(connection, 100)
        until = time.thread_time() + 0.06
        while time.thread_time() < until:
            pass
        give(connection, 200)
    await_close(connection)
    print(*[now - then for now, then in zip(kernel_counts(), before)])


def burning_client(connection):
    os.sched_setaffinity(0, {1})
    ask(connection, 100, 100)
    open("connected", "w").close()
    await_file("attached")
    ask(connection, 100, 100)
    for _ in range(20):
        ask(connection, 100, 200)


def handing_server(connection):
    """One thread waits for each request and hands it to another, while a child uses up the cgroup's quota."""
    os.sched_setaffinity(0, {0})
    ready, done = threading.Semaphore(0), threading.Semaphore(0)

    def work():
        while ready.acquire():
            answer(connection, 100, 200)
            done.release()

    threading.Thread(target=work, daemon=True).start()
    with subprocess.Popen(["timeout", "20", "sha256sum", "/dev/zero"]) as hog:
        for _ in range(30):
            select.select([connection], [], [])
            ready.release()
            done.acquire()
        hog.terminate()


def handing_client(connection):
    for _ in range(30):
        ask(connection, 100, 200)
        time.sleep(0.03)


def sleeps_server(connection):
    """Waits 300 ms in each way. The size of the reply says which."""
    near, far = socket.create_connection(("127.0.0.1", PORT)), LISTENER.accept()[0]
    lock = threading.Lock()

    def later(action):
        threading.Thread(target=lambda: (time.sleep(0.3), action())).start()

    def locked():
        lock.acquire()
        later(lock.release)
        lock.acquire()
        lock.release()

    def calling():
        later(lambda: answer(far, 10, 10))
        ask(near, 10, 10)

    waits = [lambda: time.sleep(0.3), lambda: select.select([], [], [], 0.3), locked, calling]
    for size, wait in enumerate(waits, 101):
        take(connection, 100)
        wait()
        give(connection, size)


def sleeps_client(connection):
    for size in range(101, 105):
        ask(connection, 100, size)


def crowded_server(connection):
    LISTENER.listen(2)
    give(connection, 1)
    # Between two repeats of the last request, and before the second repeat of its SYN-ACK.
    time.sleep(2.4)
    *_, last = [LISTENER.accept()[0] for _ in range(4)]
    last.recv(100)
    last.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    await_close(last)


def crowded_client(connection):
    """The queue holds three. The fourth's SYN finds room, and its ACK and request do not."""
    take(connection, 1)
    queued = [socket.create_connection((ADDRESS, PORT)) for _ in range(2)]
    third, last = socket.socket(), socket.socket()
    third.setblocking(False)
    third.connect_ex((ADDRESS, PORT))
    last.connect((ADDRESS, PORT))
    last.sendall(b"GET /late HTTP/1.1\r\n\r\n")
    last.recv(100)
    for each in [*queued, third, last]:
        each.close()


def frame(kind, flags, payload, stream=257):
    return struct.pack(">IBBI", len(payload), kind, flags, stream)[1:] + payload


# An answer in HTTP/2, whose first DATA frame ends in a zero. From there, the next header reads as a frame of two bytes.
LOOKALIKE = frame(1, 4, b"\x88") + frame(0, 0, bytes(300)) + frame(0, 0, b"x" * 512) + frame(0, 1, b"x")


def lookalike_server(connection):
    connection.recv(100)
    for part in [frame(4, 0, b"", 0), LOOKALIKE[:318], LOOKALIKE[318:]]:
        connection.sendall(part)
        time.sleep(0.01)
    await_close(connection)


def lookalike_client(connection):
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, b"", 0)
    connection.sendall(preface + frame(1, 5, b"\x82\x86\x84"))
    take(connection, 9 + len(LOOKALIKE))


def main():
    global LISTENER
    resource.setrlimit(resource.RLIMIT_NOFILE, (16_384, 16_384))
    # Nothing here may outlive its test.
    signal.alarm(120)
    if SIDE == "server":
        # One socket for both families, so IPv4 peers arrive as mapped addresses.
        LISTENER = socket.create_server(("", PORT), family=socket.AF_INET6, dualstack_ipv6=True)
        print("listening", flush=True)
        connection, _ = LISTENER.accept()
    else:
        connection = socket.create_connection((ADDRESS, PORT))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    globals().get(f"{SCENARIO}_{SIDE}", await_close)(connection)
    connection.close()


main()
