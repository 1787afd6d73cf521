"""AWS Signature Version 4, with the credentials that botocore finds."""

import time
from collections.abc import Callable
from functools import lru_cache, partial

from aether_orchestra._cloud_auth.credentials import Cloud, Grant
from aether_orchestra._core.errors import SetupError

# botocore renews its credentials minutes before they expire, whenever it is asked for them.
_ASK_SECONDS = 60


@lru_cache(256)
def aws(service: str, region: str, profile: str | None = None) -> Cloud:
    """The same arguments give the same object."""
    advice = "Run `aws sso login`, or set AWS_PROFILE or an access key."
    name = f"AWS ({service}, {region}{f', profile {profile}' if profile else ''})"
    return Cloud(name, "botocore", "aws", advice, partial(_open, service, region, profile))


def profile_region(profile: str | None = None) -> str | None:
    """The region in the user's AWS configuration. Raises `SetupError` if that is unreadable."""
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError:
        return None
    try:
        region: str | None = Session(profile=profile).get_config_variable("region")
    except BotoCoreError as error:
        raise SetupError(f"cannot read the AWS configuration: {error}") from None
    return region


def _open(service: str, region: str, profile: str | None) -> Callable[[], Grant]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    if (found := Session(profile=profile).get_credentials()) is None:
        raise NoCredentialsError

    def fetch() -> Grant:
        keys = found.get_frozen_credentials()

        def sign(method: str, url: str, body: bytes | bytearray) -> dict[str, str]:
            request = AWSRequest(method, url, data=bytes(body))
            SigV4Auth(keys, service, region).add_auth(request)
            return {name.lower(): value for name, value in request.headers.items()}

        secrets = tuple(filter(None, (keys.secret_key, keys.token)))
        return Grant(sign=sign, secrets=secrets, renew_at=time.time() + _ASK_SECONDS)

    return fetch
