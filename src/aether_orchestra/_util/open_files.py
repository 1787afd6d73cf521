"""Sharing out the limit on open files, so that a high `max_concurrency` waits rather than fails."""

import resource

_ENOUGH = 10_240  # the most that macOS is sure to allow


def _limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**30 if soft == resource.RLIM_INFINITY else soft


def most_connections() -> int:
    """To models: half of the limit."""
    return max(_limit() // 2, 1)


def most_tool_calls() -> int:
    """A command holds up to four files. That leaves a tenth of the limit for everything else."""
    return max(_limit() // 10, 1)


def most_checkouts(servers: int) -> int:
    """Each has a lock, a connection, a command, a language server, and pipes to its `servers`."""
    return max(_limit() // (12 + 4 * servers), 1)


def raise_open_files() -> None:
    """For our own programs. A library leaves the limit as its program has it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
