"""The subprocess that downloads, converts and serves one model. Our own process never loads it.

llama.cpp holds the GIL while it loads and cannot be stopped promptly, so it needs a process.
"""
