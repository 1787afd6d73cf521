"""Signing a server's requests with the user's AWS credentials."""

from collections.abc import AsyncGenerator

import httpx2
from mcp.client.oauth import OAuthError

from aether_orchestra._cloud_auth.aws import aws
from aether_orchestra._cloud_auth.credentials import Cloud, Credentials
from aether_orchestra._core.errors import SetupError
from aether_orchestra._settings.definitions import SigV4
from aether_orchestra._tools.toolset import ToolEnvironment


class SigV4Auth(httpx2.Auth):
    def __init__(self, options: SigV4, environment: ToolEnvironment) -> None:
        cloud = aws(options.service, options.region, options.profile)
        self._credentials = environment.shared(_identities).setdefault(
            cloud, Credentials(cloud, environment.secrets)
        )

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        body = await request.aread()
        for _ in range(2):
            try:
                grant = await self._credentials.grant()
            except SetupError as error:
                # The SDK closes the connection on any other kind, with every sibling's call.
                raise OAuthError(str(error)) from None
            request.headers.pop("x-amz-security-token", None)
            request.headers.update(grant.sign(request.method, str(request.url), body))
            response = yield request
            if response.status_code not in (401, 403):  # AWS says 403 for an expired token.
                return
            self._credentials.reject(grant)


def _identities(_: ToolEnvironment) -> dict[Cloud, Credentials]:
    return {}
