"""Every name of `aether_orchestra`, for asyncio programs.

The engine runs on a trio thread. Your tools, models, runner and `on_question` run on your loop.
"""

from typing import TYPE_CHECKING

import aether_orchestra as _core
from aether_orchestra.aio._mirror import standalone as _standalone
from aether_orchestra.aio._orchestra import Batch as Batch
from aether_orchestra.aio._orchestra import Orchestra as Orchestra
from aether_orchestra.aio._orchestra import ParentCall as ParentCall
from aether_orchestra.aio._orchestra import batch_result as batch_result
from aether_orchestra.aio._orchestra import open_batch as open_batch
from aether_orchestra.aio._orchestra import open_orchestra as open_orchestra
from aether_orchestra.aio._orchestra import run_sync as run_sync

list_batches = _standalone(_core.list_batches)
prune_batches = _standalone(_core.prune_batches)

# The other names are plain data and plain functions. Type checkers keep a name's first binding.
if TYPE_CHECKING:
    from aether_orchestra import *  # type: ignore[assignment]  # noqa: F403
else:
    __all__ = list(_core.__all__)
    globals().update({name: getattr(_core, name) for name in __all__ if name not in globals()})
