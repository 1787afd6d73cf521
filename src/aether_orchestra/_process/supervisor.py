"""Runs a command and outlives all of its descendants: `supervisor.py PARENT_PID[:FD] COMMAND...`.

When the command exits, the parent dies or SIGTERM arrives, it sends what remains SIGTERM, then
SIGKILL, and exits as the command did. On Linux it is a subreaper, so orphans become its children
wherever they hide. Elsewhere it reaches only the command's process group. If the command left
something running, it writes a byte to FD.

Every command pays for this script's start-up, so it imports as little as it can.
"""

# ruff: noqa: PTH123, PTH208

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` adds only enums, which are slow to import

LINGER_SECONDS = 0.05  # for the likes of `> >(tee log)` to finish after the command has
GRACE_SECONDS = 0.3  # between SIGTERM and SIGKILL
KILL_SECONDS = 3.0  # after this, what is left is beyond our rights, or stuck in the kernel
STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
WAKERS = {*STOPS, signal.SIGCHLD}

if sys.platform == "linux":
    import ctypes

    PR_SET_PDEATHSIG = 1
    PR_SET_CHILD_SUBREAPER = 36

    class System:
        """Waits for signals and finds children, with a subreaper."""

        def __init__(self, parent: int) -> None:
            prctl = ctypes.CDLL(None).prctl
            prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            # Only a reason to look at `getppid`: it also fires when the spawning thread retires.
            prctl(PR_SET_PDEATHSIG, signal.SIGCHLD, 0, 0, 0)

        def wait(self, seconds: float) -> int | None:
            info = signal.sigtimedwait(WAKERS, seconds)
            return info.si_signo if info else None

        def children(self) -> list[int]:
            me = os.getpid()
            if listed := read(f"/proc/{me}/task/{me}/children"):
                return [int(pid) for pid in listed.split()]
            # Some kernels are built without that list.
            return [
                int(pid)
                for pid in os.listdir("/proc")
                if pid.isdigit()
                and read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[1:2] == [b"%d" % me]
            ]

    def read(path: str) -> bytes:
        try:
            with open(path, "rb", buffering=0) as file:
                return file.readall()
        except OSError:
            return b""

else:
    import select

    class System:
        """Waits for signals and the parent's exit, with kqueue."""

        def __init__(self, parent: int) -> None:
            self.queue = select.kqueue()
            events = [select.kevent(number, select.KQ_FILTER_SIGNAL) for number in WAKERS]
            events.append(select.kevent(parent, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT))
            self.queue.control(events, 0)

        def wait(self, seconds: float) -> int | None:
            if not STOPS & signal.sigpending():
                self.queue.control(None, 1, seconds)
            stops = STOPS & signal.sigpending()
            return signal.sigwait(stops) if stops else None

        def children(self) -> list[int]:
            return []


class ProcessTree:
    """The command and everything that it started."""

    def __init__(self, pid: int, system: System) -> None:
        self.pid = pid
        self.system = system
        self.status: int | None = None

    def reap(self) -> bool:
        """Collect the dead, and say whether anything still lives."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return sys.platform != "linux" and send(-self.pid, 0)
        return True

    def targets(self) -> set[int]:
        """What to signal, groups being negative. An unreaped child's id cannot be reused."""
        groups = {pid: os.getpgid(pid) for pid in self.system.children()}
        found = {pid if group == os.getpgrp() else -group for pid, group in groups.items()}
        return found or {-self.pid}

    def outlast(self, seconds: float, number: int = 0) -> None:
        """Wait for the tree to end, sending signal `number` to each part as it comes to light."""
        deadline = time.monotonic() + seconds
        told: set[int] = set()
        while self.reap() and time.monotonic() < deadline:
            for target in self.targets() - told if number else ():
                send(target, number)
                if number != signal.SIGKILL:
                    told.add(target)
            self.system.wait(0.025)


def send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def exit_as(status: int) -> None:
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the crash was not ours
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def main(parent: int, leftovers: int | None, argv: list[str]) -> None:
    if leftovers is not None:
        os.set_inheritable(leftovers, False)
    signal.pthread_sigmask(signal.SIG_BLOCK, WAKERS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit statuses are thrown away
    if os.getpgrp() != os.getpid():
        os.setsid()
    system = System(parent)
    if os.getppid() != parent:
        os._exit(1)
    try:
        defaults = {*STOPS, signal.SIGPIPE, signal.SIGXFSZ}
        # A group of its own, so that the command's `kill 0` misses us.
        pid = os.posix_spawnp(
            argv[0], argv, os.environ, setpgroup=0, setsigmask=(), setsigdef=defaults
        )
    except OSError as error:
        os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
    # Our copies would hide from the parent that the command has closed its own.
    os.close(0)
    os.close(1)

    tree = ProcessTree(pid, system)
    while tree.reap() and tree.status is None and os.getppid() == parent:
        if system.wait(5) in STOPS:
            break
    if tree.status is not None:
        tree.outlast(LINGER_SECONDS)
        if leftovers is not None and tree.reap():
            try:  # noqa: SIM105
                os.write(leftovers, b".")
            except OSError:  # the parent has died
                pass
    tree.outlast(GRACE_SECONDS, signal.SIGTERM)
    tree.outlast(KILL_SECONDS, signal.SIGKILL)
    exit_as(-signal.SIGKILL if tree.status is None else tree.status)


if __name__ == "__main__":
    parent, _, descriptor = sys.argv[1].partition(":")
    main(int(parent), int(descriptor) if descriptor else None, sys.argv[2:])
