"""The batch, its limits, its budget and its outcomes. No I/O. Start at `batch_run`."""
