"""Microsoft Entra ID, through Azure's default chain of credentials."""

import os
from collections.abc import Callable

from aether_orchestra._cloud_auth.credentials import Cloud, Grant, bearer_grant

_SCOPE = "https://ai.azure.com/.default"


def _open() -> Callable[[], Grant]:
    from azure.identity import DefaultAzureCredential

    # Microsoft's public cloud cannot vouch for a private cloud's authority.
    chain = DefaultAzureCredential(disable_instance_discovery="AZURE_AUTHORITY_HOST" in os.environ)

    def fetch() -> Grant:
        access = chain.get_token(_SCOPE)
        return bearer_grant(access.token, access.expires_on)

    return fetch


ENTRA = Cloud(
    "Entra ID", "azure.identity", "azure", "Run `az login`, or set AZURE_OPENAI_API_KEY.", _open
)
