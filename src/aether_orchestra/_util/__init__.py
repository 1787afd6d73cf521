"""Helpers that know nothing of batches: text, secrets, file locks and exception groups."""
