"""Credentials that expire, fetched in a thread and once for all who need them."""

import math
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import TypeAlias

import trio
from attrs import field, frozen

from aether_orchestra._core.errors import SetupError
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import one_line

_FETCH_SECONDS = 60
# A failure answers for this long, so that a batch's children do not each wait for their own.
_FAILURE_SECONDS = 1
_RENEW_EARLY_SECONDS = 240

Sign: TypeAlias = Callable[[str, str, bytes | bytearray], dict[str, str]]


@frozen(eq=False, kw_only=True)
class Grant:
    """`sign(method, url, body)` gives a request's headers. `renew_at` is in Unix time."""

    sign: Sign
    secrets: tuple[str, ...] = field(repr=False)
    renew_at: float
    project: str | None = None


def bearer_grant(token: str, expires: float, project: str | None = None) -> Grant:
    early = min(_RENEW_EARLY_SECONDS, (expires - time.time()) / 2)
    return Grant(
        sign=lambda method, url, body: {"authorization": f"Bearer {token}"},
        secrets=(token,),
        renew_at=expires - early,
        project=project,
    )


@frozen
class Cloud:
    """`open()` reads the user's configuration, and returns what fetches a grant. Both block."""

    name: str
    module: str
    extra: str
    advice: str
    open: Callable[[], Callable[[], Grant]] = field(eq=False)

    def require_library(self) -> None:
        try:
            installed = find_spec(self.module) is not None
        except ModuleNotFoundError:  # Not even its parent package is there.
            installed = False
        if not installed:
            install = f"pip install 'aether-orchestra[{self.extra}]'"
            raise SetupError(f"{self.name} credentials need an extra; run: {install}")


class Credentials:
    """One identity at one cloud. What it fetches joins `secrets`."""

    def __init__(self, cloud: Cloud, secrets: Secrets) -> None:
        self._cloud = cloud
        self._secrets = secrets
        self._lock = trio.Lock()
        self._fetch: Callable[[], Grant] | None = None
        self._grant: Grant | None = None
        self._failure, self._failed_at = "", -math.inf

    async def grant(self) -> Grant:
        """One that is good now. Raises `SetupError`."""
        async with self._lock:
            if self._grant is None or time.time() >= self._grant.renew_at:
                self._grant = await self._renew()
            return self._grant

    def reject(self, grant: Grant) -> None:
        """The service refused this grant. Of all who report the same one, the first renews it."""
        if grant is self._grant:
            # The library is opened afresh too, since it caches tokens and the user's files.
            self._grant = self._fetch = None

    async def _renew(self) -> Grant:
        cloud = self._cloud
        if trio.current_time() > self._failed_at + _FAILURE_SECONDS:
            cloud.require_library()
            why = f"no answer in {_FETCH_SECONDS} s"
            try:
                with trio.move_on_after(_FETCH_SECONDS):
                    # Abandoned, the thread ends at its library's own timeouts.
                    self._fetch, grant = await trio.to_thread.run_sync(
                        _fetch, self._fetch, cloud, abandon_on_cancel=True
                    )
                    self._secrets.add(*grant.secrets)
                    return grant
            except Exception as error:  # Each library has many kinds, and lets others through.
                why = one_line(self._secrets.hide(str(error)), 300)
            self._failure = f"cannot get {cloud.name} credentials ({why}). {cloud.advice}"
            self._fetch, self._failed_at = None, trio.current_time()
        raise SetupError(self._failure)


def _fetch(fetch: Callable[[], Grant] | None, cloud: Cloud) -> tuple[Callable[[], Grant], Grant]:
    fetch = fetch or cloud.open()
    return fetch, fetch()
