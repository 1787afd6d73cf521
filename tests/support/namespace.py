"""A network with only loopback, for other people's programs. Linux only.

    with Namespace() as network, ModelServer(script, network.listen()) as model:
        subprocess.run([*network.enter, "curl", model.url])

The test stays outside, and serves sockets that were made inside by this file, run as a script.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_SET_FLAGS, _UP = 0x8914, 1


class Namespace:
    """`enter` goes before a command, which keeps its pid. Leaving kills whatever is inside."""

    def __enter__(self):
        root = os.getuid() == 0
        user = [] if root else ["--map-current-user", "--keep-caps"]
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(60)
        with theirs:
            command = ["unshare", *user, "--net", sys.executable, "-I", __file__]
            self._holder = subprocess.Popen(command, stdin=theirs)
        assert self._channel.recv(1), "cannot make a network namespace; unshare says why"
        self._name = Path(f"/proc/{self._holder.pid}/ns/net").readlink()
        assert self._name != Path("/proc/self/ns/net").readlink()
        user = [] if root else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self._holder.pid}", *user, "--net", "--"]
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._channel.close()
        self._holder.wait(60)

    def listen(self):
        """A socket that listens on the loopback inside."""
        self._channel.send(b"?")
        _, [descriptor], *_ = socket.recv_fds(self._channel, 1, 1)
        os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptor)

    def processes(self):
        """The command line of each process inside, by its id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (folder / "ns/net").readlink() == self._name:
                    found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        found.pop(self._holder.pid, None)
        return found


def _hold():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with socket.socket(fileno=0) as channel:
        channel.send(b"!")
        while channel.recv(1):
            with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
                socket.send_fds(channel, [b"!"], [listener.fileno()])


if __name__ == "__main__":
    _hold()
