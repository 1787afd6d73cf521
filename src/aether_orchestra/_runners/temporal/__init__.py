"""Children that run on other machines, by way of a Temporal server.

The caller keeps every batch: its order, limits, budget, journal and events. A worker only runs the
child, and tells the caller what it does and asks it what it may spend.

- `runner`, `attempt`, `progress` and `remote_changes` are the caller's side; `worker`,
  `worker_attempt`, `remote` and `workspace` are the worker's.
- `messages` is what they say to each other, over a `channel`; `git_transfer` moves their commits.
- Only `service`, `stream`, `workflows` and `worker` import Temporal's SDK, on first use.
"""
