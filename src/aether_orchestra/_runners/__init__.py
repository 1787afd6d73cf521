"""The ways to run a child, and the wrappers that any of them can have. Start at `stack`."""
