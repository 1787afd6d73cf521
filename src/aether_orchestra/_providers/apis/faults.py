"""What a provider's error means, whether it came as an HTTP status or inside a stream."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from aether_orchestra._core.errors import Fault, ModelError
from aether_orchestra._providers.abilities import NO_IMAGES

# A provider that asks for a longer wait is not going to serve this batch.
MAX_WAIT_SECONDS = 300

_QUOTA = re.compile(
    r"insufficient[_ ](?:quota|balance|credits)|billing_error|billing_hard_limit"
    r"|exceeded_current_quota|credit balance is too low|usage_limit_reached"
    r"|reached your specified (?:workspace )?api usage limits"
)
_THROTTLED = re.compile(r"throttl|rate[_ ]limit|too many requests|resource_exhausted|overloaded")
_OVERFLOW = re.compile(
    r"prompt is too long|request_too_large|context_length_exceeded|exceed_context_size"
    r"|exceeds? (?:the )?(?:available |model's )?context (?:window|size|limit|length)"
    r"|maximum (?:context|prompt) length|exceeds the maximum allowed input length"
    r"|input token count.{0,40}exceeds the maximum|exceeded model token limit"
    r"|context size has been exceeded|input is too long"
)
_REFUSED = re.compile(r"content_filter|content_policy_violation|bio_policy|misalignment_policy")
_TRY_AGAIN = re.compile(r"(?:try again|retry) (?:in|after) ((?:[0-9.]{1,20} ?(?:ms|[hms]))+)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# The status that an error inside a stream would have had outside it.
_STATUSES = {
    **dict.fromkeys(("invalid_request_error", "invalid_prompt", "data_residency_mismatch"), 400),
    **dict.fromkeys(("invalid_image", "invalid_image_format", "invalid_base64_image"), 400),
    **dict.fromkeys(("image_too_large", "image_too_small", "image_file_too_large"), 400),
    **dict.fromkeys(("image_parse_error", "unsupported_image_media_type"), 400),
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
}
_LEADS: dict[Fault, str] = {
    "quota": "the quota is exhausted: ",
    "overflow": "the conversation does not fit the model's context window: ",
    "refused": "the provider refused: ",
}


class Unreachable(ModelError):
    """Nothing has ever answered at this address, so it is more likely wrong than busy."""


class Rejected(ModelError):
    """The provider found fault with the request's form. `complaint` is its text, in lower case."""

    def __init__(self, message: str, complaint: str) -> None:
        super().__init__(message)
        self.complaint = complaint


def http_error(
    status: int, headers: Mapping[str, str], body: str, key_variable: str | None, now: datetime
) -> ModelError:
    """Classify a response that is not a stream. Header names are in lower case."""
    complaint = body.lower()
    message = f"HTTP {status}: {_message(_unwrap(body)) or 'no message'}"
    fault = _fault(status, complaint)
    match headers.get("x-should-retry"), fault:
        case "true", "fatal":
            fault = "transient"
        case "false", "transient" | "throttled":
            fault = "fatal"
    wait = _retry_after(headers, complaint, now)
    if wait is not None and fault in ("transient", "throttled") and wait > MAX_WAIT_SECONDS:
        fault = "quota" if status == 429 else "fatal"
    if wait and fault in ("quota", "fatal"):
        message += f" (the provider says to try again in {wait:,.0f} s)"
    # llama.cpp refuses images with a 500, and OpenRouter with a 404.
    if (fault == "fatal" and status in (400, 422)) or NO_IMAGES.search(complaint):
        return Rejected(message, complaint)
    lead = _LEADS.get(fault) or _advice(status, key_variable)
    return ModelError(lead + message, fault, retry_after=wait)


def stream_error(data: str) -> ModelError:
    """Classify an error that came after HTTP 200."""
    error = _unwrap(data)
    fields = error if isinstance(error, dict) else {}
    labels = [str(fields.get(name)) for name in ("code", "status", "type")]
    statuses = (int(x) if re.fullmatch("[45][0-9][0-9]", x) else _STATUSES.get(x) for x in labels)
    # The request was good enough to be accepted, so an error of no known kind is the server's.
    fault = _fault(next(filter(None, statuses), 500), data.lower())
    wait = _retry_after({}, data.lower(), datetime.now(UTC))
    if wait is not None and fault in ("transient", "throttled") and wait > MAX_WAIT_SECONDS:
        fault = "quota" if fault == "throttled" else "fatal"
    lead = _LEADS.get(fault, "the provider reported: ")
    return ModelError(lead + _message(error), fault, retry_after=wait)


def _fault(status: int, complaint: str) -> Fault:
    if status == 402 or _QUOTA.search(complaint):
        return "quota"
    if status in (401, 403, 404):
        return "fatal"
    # Before overflow, since a limit on tokens per minute is worded much like one.
    if status in (429, 529) or _THROTTLED.search(complaint):
        return "throttled"
    if status == 413 or _OVERFLOW.search(complaint):
        return "overflow"
    if _REFUSED.search(complaint):
        return "refused"
    return "transient" if status in (408, 409) or status >= 500 else "fatal"


def _advice(status: int, key_variable: str | None) -> str:
    if status in (401, 403):
        return (
            f"access was denied; check {key_variable}. " if key_variable else "access was denied. "
        )
    if status == 404:
        return "check the model's id and the provider's url. "
    if 300 <= status < 400:
        return "redirects are not followed; set the provider's url to the final address. "
    return ""


def _unwrap(body: str) -> Any:
    """The error inside whichever envelope the provider uses."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return body
    if isinstance(value, list) and value:
        value = value[0]
    match value:
        case {"error": error} | {"choices": [{"error": error}, *_]} if error:
            return error
    return value


def _message(error: Any) -> str:
    match error:
        case {"message": str(message), "metadata": {"raw": str(upstream)}}:
            return f"{message}: {upstream}"
        case {"message": message} | {"detail": message} if message:
            error = message
    return error.strip() if isinstance(error, str) else json.dumps(error, ensure_ascii=False)


def _retry_after(headers: Mapping[str, str], complaint: str, now: datetime) -> float | None:
    in_body = re.search(r'"retrydelay":\s*"([0-9.]+)s"', complaint)  # Gemini's way.
    named = headers.get("retry-after", in_body[1] if in_body else "")
    for value, unit in (headers.get("retry-after-ms", ""), 0.001), (named, 1):
        with suppress(ValueError):
            if math.isfinite(seconds := float(value) * unit):
                return max(seconds, 0)
    try:
        moment = parsedate_to_datetime(named)
    except (ValueError, OverflowError):
        return _wait_in_words(complaint)
    return max((moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds(), 0)


def _wait_in_words(complaint: str) -> float | None:
    """As in "try again in 1m2.5s", which is all that an error inside a stream has."""
    if not (said := _TRY_AGAIN.search(complaint)):
        return None
    parts = re.findall(r"([0-9]+(?:\.[0-9]+)?) ?(ms|[hms])", said[1])
    return sum(float(number) * _UNITS[unit] for number, unit in parts) or None
