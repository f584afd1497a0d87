"""A TCP relay on loopback that plays the network: distance, a firewall's idle timer, a cut."""

import queue
import socket
import threading
import time
from contextlib import suppress


class Relay:
    """Carries connections from its own `port` to `target`, each way `delay` seconds late.

    Like a firewall, it forgets a connection that is idle for `idle` seconds, and tells neither end.
    With a `rate`, in bits a second each way, it takes data at once and passes it on slowly.
    """

    def __init__(self, target, *, delay=0.0, idle=float("inf"), rate=float("inf")):
        self._target, self._delay, self._idle, self._rate = target, delay, idle, rate
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self._is_cut = False
        self.port = self._listener.getsockname()[1]
        _spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)  # unlike close, it wakes the thread that reads
            end.close()

    def cut(self):
        """From now on carry nothing, and close nothing."""
        self._is_cut = True

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self._target))
                except ConnectionRefusedError:
                    near.close()
                    continue
                self._sockets += [near, far]
                last_used = [time.monotonic()]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight = queue.SimpleQueue()
                    _spawn(self._read, source, in_flight, last_used)
                    _spawn(self._write, sink, in_flight)

    def _read(self, source, in_flight, last_used):
        while True:
            try:
                data = source.recv(int(min(1 << 20, self._rate / 80)))  # a tenth of a second's
            except OSError:
                data = b""
            now = time.monotonic()
            if not self._is_cut and now - last_used[0] < self._idle:
                last_used[0] = now
                in_flight.put((now + self._delay, data))
            if not data:
                return in_flight.put(None)

    def _write(self, sink, in_flight):
        with suppress(OSError):
            for due, data in iter(in_flight.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if data:
                    time.sleep(8 * len(data) / self._rate)
                    sink.sendall(data)
                else:
                    sink.shutdown(socket.SHUT_WR)


def _spawn(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()
