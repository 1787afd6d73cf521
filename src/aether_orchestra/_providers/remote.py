"""A model behind HTTP: one streamed request for each turn."""

import re
from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from ssl import SSLCertVerificationError, SSLError
from urllib.parse import unquote

import httpx2
from attrs import define, evolve

from aether_orchestra._cloud_auth.credentials import Credentials, Grant
from aether_orchestra._core.errors import ModelError, SetupError
from aether_orchestra._core.events import Emit, Notice
from aether_orchestra._core.messages import Request, Response
from aether_orchestra._core.protocols import Model
from aether_orchestra._providers.abilities import room_to_think
from aether_orchestra._providers.apis.encoding import encode
from aether_orchestra._providers.apis.faults import (
    Denied,
    ImageRejected,
    Rejected,
    TooLarge,
    Unreachable,
    http_error,
    stream_error,
)
from aether_orchestra._providers.apis.inline_thinking import AnswerOnly
from aether_orchestra._providers.apis.wire import Dialect, Endpoint, StreamedTurn, bearer
from aether_orchestra._providers.cold_cache import on_response_begun
from aether_orchestra._providers.http.connection import Connection, Route
from aether_orchestra._providers.http.pool import Pool
from aether_orchestra._providers.http.reading import BROKEN, read_start, read_turn
from aether_orchestra._settings.catalog_reading import header_secrets
from aether_orchestra._settings.definitions import ModelSettings
from aether_orchestra._util.hosts import is_local
from aether_orchestra._util.text import one_line

_CONNECT_SECONDS = 10
# Loopback refuses at once when nothing listens, so a slow connection means only a busy machine.
_LOCAL_CONNECT_SECONDS = 60
_MESSAGE_CHARS = 800
# An output cap below this leaves a turn no room, so the request is better failed or shortened.
_LEAST_CAP = 1024
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MOST_LOWER_CAPS = 5
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": "aether-orchestra",
}
# What an event of the wrong shape raises on its way through a `StreamedTurn`.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


@define
class _Known:
    """What the children of one model have found out about it."""

    dialect: Dialect
    reached: bool = False


class RemoteModels:
    """Makes models that share connections, and what they learn of their endpoints."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._pool = Pool(environ)
        self._known: dict[tuple[str, str, str], _Known] = {}
        self._made: dict[tuple[Endpoint, ModelSettings], Model] = {}

    def model(
        self, endpoint: Endpoint, settings: ModelSettings, credentials: Credentials | None = None
    ) -> Model:
        if (model := self._made.get((endpoint, settings))) is None:
            place = endpoint.name, endpoint.url, endpoint.model
            known = self._known.setdefault(place, _Known(endpoint.dialect))
            model = _RemoteModel(self._pool, endpoint, settings, known, credentials)
            self._made[endpoint, settings] = model
        return model

    async def aclose(self) -> None:
        await self._pool.aclose()


class _RemoteModel:
    """Keeps nothing of a child's, so siblings share one."""

    def __init__(
        self,
        pool: Pool,
        endpoint: Endpoint,
        settings: ModelSettings,
        known: _Known,
        credentials: Credentials | None,
    ) -> None:
        self._pool = pool
        self._endpoint = endpoint
        self._settings = settings
        self._known = known
        self._credentials = credentials
        try:
            url = httpx2.URL(endpoint.url)
        except (httpx2.InvalidURL, ValueError):
            raise SetupError(f"{endpoint.name}: the provider's url is not valid") from None
        api, key = endpoint.api, endpoint.key
        keyed = api.headers(None) | bearer(key) if endpoint.bearer else api.headers(key)
        headers = _HEADERS | keyed | dict(endpoint.headers)
        self._secrets = [endpoint.key, url.password or url.username, *endpoint.secrets]
        for parameter in url.query.decode().split("&"):
            name, _, value = parameter.partition("=")
            self._secrets += header_secrets(name, value) + header_secrets(name, unquote(value))
        if url.userinfo:
            basic = b64encode(f"{url.username}:{url.password}".encode()).decode()
            headers.setdefault("authorization", f"Basic {basic}")
            self._secrets.append(basic)
        connect = _LOCAL_CONNECT_SECONDS if is_local(url.host) else _CONNECT_SECONDS
        self._route = Route(url, headers, connect, endpoint.idle_seconds)

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        try:
            return await self._negotiate(request, emit)
        except ModelError as error:
            # Every failure leaves by this door, since any text from outside may quote the key.
            message = str(error)
            for secret in filter(None, self._secrets):
                # A placeholder such as "x" must not eat the letters of other words.
                edge = "" if len(secret) >= 8 else r"\b"
                message = re.sub(edge + re.escape(secret) + edge, "[hidden]", message)
            error.args = (f"{self._endpoint.name}: {one_line(message, _MESSAGE_CHARS)}",)
            raise error from None

    async def _negotiate(self, request: Request, emit: Emit) -> Response:
        """Ask, rephrasing what the endpoint rejects. A rejected request costs nothing."""
        endpoint, known = self._endpoint, self._known
        tried, lowered, renewed = [known.dialect], 0, False
        while True:
            dialect = tried[-1]
            data, turn = self._prepare(request, dialect)
            try:
                response = await self._exchange(data, turn, emit)
            except Denied:
                if renewed or not self._credentials:
                    raise
                renewed = True
                continue
            except ImageRejected:
                raise
            except TooLarge as error:
                # Credit and input change with each request, so this cap is not remembered.
                body = endpoint.api.body(request, endpoint, self._settings, dialect)
                sent = next(filter(None, map(body.get, _CAP_FIELDS)), None)
                cap, lowered = error.cap_that_passes(sent), lowered + 1
                if not _LEAST_CAP <= cap < (sent or cap + 1) or lowered > _MOST_LOWER_CAPS:
                    raise
                request = evolve(request, max_output_tokens=cap)
                continue
            except Rejected as rejected:
                body = endpoint.api.body(request, endpoint, self._settings, dialect)
                if (adapted := endpoint.api.adapt(dialect, body, rejected.complaint)) not in tried:
                    tried.append(adapted)
                    continue
                # Endpoints word this rejection in too many ways to recognise, and it may concern
                # this schema alone, so it is tried whatever the text and is not remembered.
                plain = evolve(request, schema=None)
                if endpoint.api.body(plain, endpoint, self._settings, dialect) == body:
                    raise
                request = plain
                continue
            if response.stop == "length":
                known.dialect = room_to_think(known.dialect, response)
            if len(tried) == 1 and turn.needs <= known.dialect.needs:
                return response
            learned = dialect if len(tried) > 1 else known.dialect
            if unsaved := sorted(learned.omit - known.dialect.omit):
                emit(
                    Notice(f"{endpoint.name} does not take {', '.join(unsaved)}; going on without")
                )
            known.dialect = evolve(
                learned,
                omit=learned.omit | known.dialect.omit,
                needs=learned.needs | known.dialect.needs | turn.needs,
                usual_cap=known.dialect.usual_cap,
            )
            return response

    def _prepare(self, request: Request, dialect: Dialect) -> tuple[bytearray, StreamedTurn]:
        """Only bytes outlive this. The body's many objects would burden the garbage collector."""
        endpoint = self._endpoint
        body = endpoint.api.body(request, endpoint, self._settings, dialect)
        return encode(body), endpoint.api.turn(endpoint.name, body)

    async def _exchange(self, data: bytearray, turn: StreamedTurn, emit: Emit) -> Response:
        route, grant, streaming = self._route, None, False
        if self._credentials:
            route, grant = await _signed(route, self._credentials, data)
        turn.on_begin = on_response_begun.get()
        try:
            connection = await self._pool.borrow(route)
            try:
                await connection.post(route, data)
                self._known.reached = True
                await self._require_stream(connection)
                streaming = True
                await read_turn(connection, turn, AnswerOnly(emit))
            except BROKEN as error:
                if not turn.finished:
                    raise self._explain(error) from None
            finally:
                await self._pool.give_back(self._route, connection)
            return turn.response()
        except ModelError as error:
            if isinstance(error, Denied) and self._credentials and grant:
                self._credentials.reject(grant)
            error.accepted |= streaming
            error.tokens = turn.tokens() if turn.finished else None
            raise
        except _MALFORMED as error:
            why = f"the provider sent an event that makes no sense ({error!r})"
            raise ModelError(why, "transient", accepted=True) from None

    async def _require_stream(self, response: Connection) -> None:
        succeeded = 200 <= response.status < 300
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        # Some servers label their streams carelessly, so only sure signs count against one.
        if succeeded and kind not in ("application/json", "text/html"):
            return
        body = await read_start(response)
        if not succeeded:
            cloud, now = self._endpoint.cloud, datetime.now(UTC)
            who = (
                f"what your {cloud.name} identity may do" if cloud else self._endpoint.key_variable
            )
            raise http_error(response.status, response.headers, body, who, now)
        if re.match(r'[\s\[]*\{[^{]*"error"\s*:\s*[{"]', body):
            raise stream_error(body)
        raise ModelError(
            f"{self._address()} answered with {kind}, not a stream of events; "
            f"check the provider's url. It sent: {body}",
            accepted=True,
        )

    def _explain(self, error: BaseException) -> ModelError:
        address, cause = self._address(), _root_cause(error)
        detail = str(cause) or str(error)
        if isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout):
            silence = f"{self._endpoint.idle_seconds:g} s"
            return ModelError(f"{address} was silent for {silence}", "transient", accepted=True)
        if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            why = f"the connection to {address} broke ({detail or type(error).__name__})"
            return ModelError(why, "transient", accepted=True)
        timed_out = isinstance(error, httpx2.ConnectTimeout)
        if self._pool.is_proxied(self._route):
            address += f" through the proxy in {self._route.url.scheme.upper()}_PROXY or ALL_PROXY"
        if isinstance(cause, SSLCertVerificationError):
            return ModelError(
                f"the TLS certificate of {address} cannot be trusted ({cause.verify_message}); if "
                "your network has its own certificate authority, set SSL_CERT_FILE to its file"
            )
        why = f"cannot connect to {address} ({'timed out' if timed_out else detail})"
        if self._known.reached:
            return ModelError(why, "transient")
        why += "; check that the server is running and that the provider's url is right"
        hopeless = timed_out or isinstance(cause, SSLError)
        return ModelError(why) if hopeless else Unreachable(why, "transient")

    def _address(self) -> str:
        """The URL without the parts that can hold credentials."""
        url = self._route.url
        return f"{url.scheme}://{url.netloc.decode()}{url.path}"


async def _signed(route: Route, credentials: Credentials, body: bytearray) -> tuple[Route, Grant]:
    try:
        grant = await credentials.grant()
    except SetupError as error:
        # They were good when the child started, so the service that issues them may be at fault.
        raise ModelError(str(error), "transient") from None
    headers = grant.sign("POST", str(route.url), body)
    return evolve(route, headers={**route.headers, **headers}), grant


def _root_cause(error: BaseException) -> BaseException:
    """The system's own error, which the layers above it wrap in ones that say less."""
    if isinstance(error, BaseExceptionGroup):
        return _root_cause(error.exceptions[0])
    inner = error.__cause__ or error.__context__
    if inner is None or (isinstance(error, OSError) and error.errno is not None):
        return error
    return _root_cause(inner)
