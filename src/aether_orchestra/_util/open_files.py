"""Sharing out the limit on open files, so that a high `max_concurrency` waits rather than fails."""

import resource


def _limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**30 if soft == resource.RLIM_INFINITY else soft


def most_connections() -> int:
    """To models: half of the limit."""
    return max(_limit() // 2, 1)


def most_tool_calls() -> int:
    """A command holds up to four files. That leaves a tenth of the limit for everything else."""
    return max(_limit() // 10, 1)
