"""The user's OAuth tokens for one server. The SDK sends and refreshes them, across processes too.

Only `login` opens a browser. A child's request that needs one fails, and leaves the server's
challenge behind, so that the next `login` asks for the scopes that were missing.
"""

import hashlib
import json
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import httpx2
import trio
from mcp.client import oauth
from pydantic import ValidationError

from aether_orchestra._settings.definitions import HttpServer, OAuth
from aether_orchestra._settings.state import state_directory
from aether_orchestra._tools.mcp.errors import ServerError
from aether_orchestra._util.hosts import is_local
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import one_line

_AETHERS_PORT = 3118
_LOOPBACK = ("localhost", "*.localhost", "127.0.0.1", "[::1]")
# The SDK's messages end in advice on its own arguments, which a user cannot follow.
_FOR_PROGRAMMERS = re.compile(r"\. [^.]*(?:ServerSettings|\w=).*", re.DOTALL)


def uses_oauth(server: HttpServer) -> bool:
    """Whether it has no other credential. It may still need none at all."""
    has_header = any(name.lower() == "authorization" for name, _ in server.headers)
    has_password = re.match(r"\w+://[^/?#]*@", server.url)
    return isinstance(server.auth, OAuth) or not (server.auth or has_header or has_password)


class Account:
    """Entries with one URL, client and list of scopes share an account, in every project."""

    def __init__(
        self, server: HttpServer, root: Path, environ: Mapping[str, str], secrets: Secrets
    ) -> None:
        self._server = server
        self._options = options = server.auth if isinstance(server.auth, OAuth) else OAuth()
        self._command = shlex.join(["aether-orchestra", "login", server.name, "--dir", str(root)])
        identity = [server.url, options.client_id, sorted(options.scopes or ())]
        name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        self._directory = state_directory(environ) / "oauth" / name
        self._challenge = trio.Path(self._directory / "challenge.json")
        self._store = _Store(self._directory, secrets)
        self._issuer: str | None = None
        secrets.add(options.client_secret or "")
        try:
            self.auth = oauth.OAuthApp(
                "Aether Orchestra",
                store=self._store,
                authorization_handler=self._refuse,
                client_metadata_url=options.client_metadata_url,
                server_settings=self._settings,
                http_client_factory=self._http_client,
            ).auth(server.url, user_id="local")
        except oauth.OAuthError:
            raise ServerError(
                'has a "url" that is not a valid http:// or https:// address'
            ) from None
        except ValueError:
            raise ServerError(
                'has a "clientMetadataUrl" that is not an https:// address with a path'
            ) from None

    @property
    def redirect_uri(self) -> str | None:
        """None lets the SDK choose, which only a client that it registers itself can follow."""
        options = self._options
        fixed = options.client_id or options.client_metadata_url or options.callback_port
        aethers = f"http://localhost:{options.callback_port or _AETHERS_PORT}/"
        return options.redirect_uri or (aethers if fixed else None)

    async def sign_in(self) -> None:
        """In the browser. Raises `OAuthError`."""
        if self._options.client_id and not (await self.auth.get_settings()).client:
            self._issuer = (await self.auth.discover()).authorization_server.issuer
        challenge = await self.challenge()
        # One that the issuer refuses must not spoil every later attempt.
        await self._challenge.unlink(missing_ok=True)
        await oauth.authorize_in_browser(self.auth, challenge)

    async def sign_out(self) -> bool:
        """Forget the tokens. True if their issuer has revoked them too."""
        revoked = False
        if self._directory.exists():
            with suppress(oauth.OAuthError):  # a damaged file
                revoked = await self.auth.delete_tokens()
            shutil.rmtree(self._directory)
        return revoked

    async def issuer_has_changed(self) -> bool:
        with suppress(oauth.OAuthError):
            tokens, now = await self.auth.get_tokens(), await self.auth.discover()
            before = tokens.authorization_server.issuer if tokens else None
            return before != now.authorization_server.issuer
        return False

    async def challenge(self) -> oauth.Challenge | None:
        """What the server said when it last turned a request away, since the last sign-in."""
        with suppress(OSError, ValueError):
            params = json.loads(await self._challenge.read_bytes())
            return oauth.Challenge(server_url=self._server.url, params=params)
        return None

    def explain(self, error: oauth.OAuthError) -> str:
        """The end of a sentence about the server."""
        if isinstance(error, oauth.AuthorizationRequiredError):
            need = "needs a sign-in"
            if error.challenge and error.challenge.insufficient_scope:
                need += f" with more scopes ({one_line(' '.join(error.challenge.scopes))})"
            elif self._server.headers and not self._server.auth:
                need = 'needs other "headers", or a sign-in'
            return f"{need}. Only its user can sign in, by running: {self._command}"
        why = _FOR_PROGRAMMERS.sub("", str(error))
        if error.description:
            why += f" ({one_line(error.description)})"
        if isinstance(error, oauth.PreRegistrationRequiredError):
            why = (
                f"{error.issuer} does not register clients by itself. Register one there, with "
                f"the redirect URI {self.redirect_uri or f'http://localhost:{_AETHERS_PORT}/'}, "
                'and add "oauth": {"clientId": "..."} to the entry'
            )
        elif error.reason == "store_failed":
            why = f"cannot use {self._directory} ({error.__cause__})"
            why += f". If it is damaged, run: {self._command} --revoke"
        elif error.reason == "issuer_not_listed":
            why += f". If you expected that change, first run: {self._command} --revoke"
        elif error.reason == "port_unavailable":
            why += '. Close what uses that port, or set "callbackPort"'
        return f"could not be signed in to: {why}"

    async def _refuse(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        if challenge:
            with suppress(OSError):
                self._directory.mkdir(0o700, parents=True, exist_ok=True)
                await self._challenge.write_text(json.dumps(challenge.params))
        raise oauth.AuthorizationRequiredError

    async def _settings(self, context: oauth.AuthContext) -> oauth.ServerSettings:
        options, client = self._options, None
        # A client's secret goes only to the issuer of its first sign-in.
        if options.client_id and (issuer := self._issuer or await self._store.issuer(context)):
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=options.client_id, client_secret=options.client_secret
            )
        return oauth.ServerSettings(
            client=client,
            scopes=options.scopes,
            redirect_uri=self.redirect_uri,
            allow_fixed_redirect_uri=self.redirect_uri is not None,
        )

    def _http_client(self) -> httpx2.AsyncClient:
        """The issuer may be far away though the server is here, so only some hosts are direct."""
        url = httpx2.URL(self._server.url)
        hosts = (*_LOOPBACK, url.host) if is_local(url.host) and ":" not in url.host else _LOOPBACK
        return httpx2.AsyncClient(mounts={f"all://{host}": None for host in hosts})


class _Store:
    """The SDK's private file. Tokens become secrets as they pass."""

    def __init__(self, directory: Path, secrets: Secrets) -> None:
        self._directory = directory
        self._file = oauth.FileOAuthStore(directory, encryption_key=None)
        self._secrets = secrets

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        # Most servers need no sign-in, and must not need a file either.
        value = await self._file.get(key) if self._directory.exists() else None
        self._tokens_in(key, value)
        return value

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        self._tokens_in(key, value)
        return await self._file.compare_and_set(key, expected, value, ttl)

    async def issuer(self, context: oauth.AuthContext) -> str | None:
        key = oauth.StoreKey(kind="tokens", context=context)
        try:
            tokens = self._tokens_in(key, await self.get(key))
        except Exception as error:
            raise oauth.OAuthUnavailableError(reason="store_failed") from error
        return tokens.authorization_server.issuer if tokens else None

    def _tokens_in(self, key: oauth.StoreKey, value: str | None) -> oauth.Tokens | None:
        if key.kind == "tokens" and value:
            with suppress(ValidationError):
                if tokens := oauth.StoredTokens.model_validate_json(value).tokens:
                    client_secret = tokens.client.client_secret if tokens.client else None
                    found = (tokens.access_token, tokens.refresh_token, client_secret)
                    self._secrets.add(*filter(None, found))
                    return tokens
        return None
