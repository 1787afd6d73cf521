"""Prepare the model named by the arguments, MODEL_ID and ROOT, and serve it until killed."""

import json
import os
import secrets
import signal
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers.local.source import MISSING_EXTRA, locate
from aether_orchestra._providers.local.worker.pipe import ParentPipe
from aether_orchestra._providers.local.worker.prepare import prepare

SLOTS = 2
SLOT_TOKENS = 16384
TINY_SLOT_TOKENS = 8192  # all that SmolLM2 was trained for


def _threads() -> int:
    # Half, since llama.cpp's threads wait for each other: sharing a core slows them all badly.
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cpus // 2, 8))


def _template_takes_tools(address: str, key: str) -> bool:
    with closing(HTTPConnection(address.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
        properties = json.load(connection.getresponse())
    return bool(properties.get("chat_template_caps", {}).get("supports_tools", True))


def serve(model_id: str, root: Path, channel: ParentPipe) -> None:
    import xllamacpp  # first, so that nothing is downloaded for an engine that is missing

    weights = prepare(locate(model_id, root), channel)
    channel.progress("loading")
    key = secrets.token_urlsafe(32)
    params = xllamacpp.CommonParams()
    params.model.path = str(weights.path)
    params.model_alias = {"local"}  # or else responses give the file's path
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = params.endpoint_slots = params.warmup = False
    params.use_jinja = True
    params.n_parallel = SLOTS
    params.n_ctx = SLOTS * (TINY_SLOT_TOKENS if weights.tiny else SLOT_TOKENS)
    params.cache_ram_mib = 512
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    if weights.tiny:
        params.sampling.temp = 0
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise RuntimeError(
            f"llama.cpp cannot load {weights.path} ({error}); if the file is damaged, delete it"
        ) from None
    address = server.listening_address
    channel.send(
        url=f"{address}/v1",
        key=key,
        slots=SLOTS,
        tiny=weights.tiny,
        takes_tools=_template_takes_tools(address, key),
    )
    while True:
        signal.pause()


def main() -> None:
    channel = ParentPipe()
    try:
        serve(sys.argv[1], Path(sys.argv[2]), channel)
    except ImportError as error:
        channel.send(error=f"{MISSING_EXTRA} ({error})")
    except SetupError as error:
        channel.send(error=str(error))
    except Exception as error:
        channel.send(error=f"{type(error).__name__}: {error}", show_log=True)


if __name__ == "__main__":
    main()
