"""Where what outlives a run is kept."""

from collections.abc import Mapping
from pathlib import Path

import platformdirs


def state_directory(environ: Mapping[str, str]) -> Path:
    chosen = environ.get("AETHER_ORCHESTRA_STATE")
    return Path(chosen or platformdirs.user_state_path("aether-orchestra")).resolve()
