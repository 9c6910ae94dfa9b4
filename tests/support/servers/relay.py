"""The process behind `DelayProxy`: `python relay.py LISTENER_FD TARGET_PORT SECONDS`.

Each line of input is the target port for later connections, or `forget`, after which the open
connections carry no more requests. Once it is in force, the round trips so far are printed.
"""

import contextlib
import os
import queue
import socket
import sys
import threading
import time

# A sleep overshoots by a tenth of a millisecond or so, hence its end is spent spinning.
SPIN = 0.0003
trips = []
remembered = set()  # The clients whose requests are passed on.


def in_background(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def chunks(source):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            yield data


def send(target, pieces):
    with contextlib.suppress(OSError):
        for data in pieces:
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def wait_for(moment):
    if (rest := moment - time.perf_counter() - SPIN) > 0:
        time.sleep(rest)
    while time.perf_counter() < moment:
        # Lets the other connections' threads run.
        os.sched_yield()


def delayed(source, seconds):
    """Yield each chunk `seconds` after it arrived, so that the delays of a burst overlap."""
    arrivals = queue.SimpleQueue()

    def receive():
        for data in chunks(source):
            arrivals.put((time.perf_counter() + seconds, data))
        arrivals.put(None)

    in_background(receive)
    for due, data in iter(arrivals.get, None):
        wait_for(due)
        yield data


def noting(requests, asked):
    for data in requests:
        asked.append(True)
        yield data


def counting(replies, asked):
    """A round trip is a reply that follows a request."""
    for data in replies:
        if asked:
            asked.clear()
            trips.append(True)
        yield data


def relay(client, port, seconds):
    with (
        client,
        contextlib.suppress(OSError),
        socket.create_connection(("127.0.0.1", port)) as server,
    ):
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        passed = (data for data in delayed(client, seconds) if client in remembered)
        asked = []
        requests = in_background(send, server, noting(passed, asked))
        send(client, counting(chunks(server), asked))
        requests.join()
    remembered.discard(client)


def serve(listener, ports, seconds):
    while True:
        client, _ = listener.accept()
        remembered.add(client)
        in_background(relay, client, ports[-1], seconds)


if __name__ == "__main__":
    ports = [int(sys.argv[2])]
    in_background(serve, socket.socket(fileno=int(sys.argv[1])), ports, float(sys.argv[3]))
    # Ends when the parent does, however that happens.
    for line in sys.stdin:
        if line == "forget\n":
            remembered.clear()
        else:
            ports.append(int(line))
        print(len(trips), flush=True)
