"""Google's application default credentials."""

import math
from collections.abc import Callable
from datetime import UTC

from aether_orchestra._cloud_auth.credentials import Cloud, Grant, bearer_grant

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


def _open() -> Callable[[], Grant]:
    import google.auth
    from google.auth.transport.requests import Request

    found, project = google.auth.default(scopes=_SCOPES)

    def fetch() -> Grant:
        request = Request()
        with request.session:
            found.refresh(request)
        expires = found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else math.inf
        return bearer_grant(found.token, expires, project or found.quota_project_id)

    return fetch


GOOGLE = Cloud(
    "Google Cloud",
    "google.auth",
    "vertex",
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    _open,
)
