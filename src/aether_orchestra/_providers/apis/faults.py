"""What a provider's error means, whether it came as an HTTP status or inside a stream.

A code that `_CODES` knows decides. Failing that, the wording does, and then the status.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal, TypeAlias

from aether_orchestra._core.errors import Fault, ModelError
from aether_orchestra._providers.abilities import NO_IMAGES

# A provider that asks for a longer wait is not going to serve this batch.
MAX_WAIT_SECONDS = 300

_Meaning: TypeAlias = Fault | Literal["image"]

_CODES: dict[_Meaning, str] = {
    "quota": """
        billing_error billing_hard_limit_reached contract_spend_limit_reached
        credit_balance_exhausted enforced_spend_limit_reached exceeded_current_quota_error
        insufficient_quota linked_organization_spend_limit_reached
        organization_spend_limit_exceeded organization_usage_limit_exceeded
        project_spend_limit_exceeded usage_limit_reached
        1113 1304 1308 1309 1310 1311 1313 1314 1315 1316 1317 1318 1319 1320 1321""",  # Z.ai's
    "throttled": "in_flight_budget_exhausted overloaded_error ramp_limit_exceeded 1302 1305",
    "overflow": """
        context_length_exceeded exceed_context_size_error request_body_too_large_after_decoding
        request_json_values_limit_exceeded request_too_large 1261""",
    "refused": """
        bio_policy content_filter content_policy_violation cyber_policy
        image_content_policy_violation misalignment_policy_violation 1301""",
    "transient": "json_validate_failed output_parse_failed request_body_timeout tool_use_failed",
    "image": """
        empty_image_file image_dimensions_too_large image_file_too_large image_parse_error
        image_too_large image_too_small invalid_base64_image invalid_image invalid_image_format
        invalid_image_mode unsupported_image_media_type""",
}
_MEANINGS = {code: meaning for meaning, codes in _CODES.items() for code in codes.split()}
_CODE_FIELDS = ("error_code", "reason", "code", "type", "status")
# For providers that send no code, or one code for several faults. The first that matches counts.
_WORDING: list[tuple[_Meaning, str]] = [
    (
        "quota",
        r"insufficient[_ ](?:quota|balance|credits)|credit balance is too low|_spend_limit_"
        r"|reached your specified (?:workspace )?api usage limits"
        r"|\"quotaid\":\s*\"[^\"]*per(?:day|month)|(?:tokens|requests|models)[ _-]per[ _-]day"
        r"|(?:daily|weekly|monthly) (?:\w+ ){0,2}(?:limit|quota)|per 86400s",
    ),
    # More than a whole minute's allowance, so no wait would let it pass.
    ("overflow", r"request too large for"),
    (
        "throttled",
        r"throttl|rate[_ ]limit|too many requests|resource_exhausted|overloaded|in-flight request",
    ),
    (
        "image",
        r"too (?:many images|much media)|at most \d+ image|(?:number of|up to \d+) images"
        r"|image (?:exceeds|dimensions exceed|does not match|size exceeds|(?:is )?too large)"
        r"|(?:could not|unable to|failed to) (?:process|decode|load) (?:input |the )?image"
        r"|(?:invalid|unsupported) image|not represent a valid image|many-image",
    ),
    (
        "overflow",
        r"prompt is too long|input is too long|context size has been exceeded"
        r"|exceed(?:s|ed)? (?:the )?(?:available |model's )?context (?:window|size|limit|length)"
        r"|max(?:imum)? (?:context|prompt) length|exceeds the maximum allowed input length"
        r"|input token count.{0,40}exceeds the maximum|exceeded model token limit"
        r"|context_length_exceeded|reduce the length of the messages",
    ),
    ("refused", r"content_filter|content_policy|flagged (?:as potentially violating|for )"),
]
# The status that an error inside a stream would have had outside it.
_STATUSES = {
    **dict.fromkeys(("invalid_request_error", "invalid_prompt", "data_residency_mismatch"), 400),
    **dict.fromkeys(("authentication_error", "invalid_api_key"), 401),
    "permission_error": 403,
    **dict.fromkeys(("not_found_error", "model_not_found"), 404),
    "too_many_requests": 429,
}
_LEADS: dict[_Meaning, str] = {
    "quota": "the quota is exhausted: ",
    "overflow": "the conversation does not fit the model's context window or rate limit: ",
    "refused": "the provider refused: ",
}
_TRY_AGAIN = re.compile(r"(?:try again|retry) (?:in|after) ((?:[0-9.]{1,20} ?(?:ms|[hms]))+)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_EXPIRED = re.compile(r"expired|security token")
_AFFORDABLE = re.compile(r"can only afford (\d{1,9})")
_OVER_LIMIT = re.compile(r"limit:? (?P<limit>\d{1,9}), requested:? (?P<asked>\d{1,9})")
_OVER_WINDOW = re.compile(r"(?P<input>\d{1,9}) \+ \d{1,9} > (?P<limit>\d{1,9})")


class Unreachable(ModelError):
    """Nothing has ever answered at this address, so it is more likely wrong than busy."""


class Denied(ModelError):
    """The provider did not take the credentials, which may only have expired."""


class Rejected(ModelError):
    """The provider found fault with the request. `complaint` is its text, in lower case."""

    def __init__(self, message: str, complaint: str, fault: Fault = "fatal") -> None:
        super().__init__(message, fault)
        self.complaint = complaint


class ImageRejected(Rejected):
    """The request has too many images, or one that is too large or unreadable."""


class TooLarge(Rejected):
    """The request's input and output cap are too much together, for a limit or for the credit."""

    def cap_that_passes(self, cap: int | None) -> int:
        """What the complaint leaves for output, of a request that was sent with `cap`."""
        if stated := _AFFORDABLE.search(self.complaint):
            return int(stated[1])
        if cap and (stated := _OVER_LIMIT.search(self.complaint)):
            return cap - int(stated["asked"]) + int(stated["limit"])
        if stated := _OVER_WINDOW.search(self.complaint):
            return int(stated["limit"]) - int(stated["input"])
        return 0


def http_error(
    status: int, headers: Mapping[str, str], body: str, credential: str | None, now: datetime
) -> ModelError:
    """Classify a response that is not a stream. Header names are in lower case.

    `credential` is what the user should check if access is denied.
    """
    error, complaint = _unwrap(body), body.lower()
    message = f"HTTP {status}: {_message(error) or 'no message'}"
    meaning = _meaning(status, error, complaint)
    match headers.get("x-should-retry"), meaning:
        case "true", "fatal":
            meaning = "transient"
        case "false", "transient" | "throttled":
            meaning = "fatal"
    wait = _retry_after(headers, complaint, now)
    if wait is not None and meaning in ("transient", "throttled") and wait > MAX_WAIT_SECONDS:
        meaning = "quota" if status in (402, 429) else "fatal"
    if wait and meaning in ("quota", "fatal"):
        message += f" (the provider says to try again in {wait:,.0f} s)"
    # llama.cpp refuses images with a 500, and OpenRouter with a 404.
    if (meaning == "fatal" and status in (400, 422)) or NO_IMAGES.search(complaint):
        return Rejected(message, complaint)
    lead = _LEADS.get(meaning) or _advice(status, credential)
    # AWS answers an expired token with a 403.
    if meaning == "fatal" and (status == 401 or (status == 403 and _EXPIRED.search(complaint))):
        return Denied(lead + message)
    return _error(lead + message, meaning, complaint, wait)


def stream_error(data: str) -> ModelError:
    """Classify an error that came after HTTP 200."""
    error, complaint = _unwrap(data), data.lower()
    codes = _codes(error)
    statuses = (int(x) if re.fullmatch("[45][0-9][0-9]", x) else _STATUSES.get(x) for x in codes)
    # The request was good enough to be accepted, so an error of no known kind is the server's.
    meaning = _meaning(next(filter(None, statuses), 500), error, complaint)
    wait = _retry_after({}, complaint, datetime.now(UTC))
    if wait is not None and meaning in ("transient", "throttled") and wait > MAX_WAIT_SECONDS:
        meaning = "quota" if meaning == "throttled" else "fatal"
    lead = _LEADS.get(meaning, "the provider reported: ")
    return _error(lead + _message(error), meaning, complaint, wait)


def _error(message: str, meaning: _Meaning, complaint: str, wait: float | None) -> ModelError:
    if meaning == "image":
        return ImageRejected(message, complaint)
    if meaning == "overflow" or (meaning == "quota" and _AFFORDABLE.search(complaint)):
        return TooLarge(message, complaint, meaning)
    return ModelError(message, meaning, retry_after=wait)


def _meaning(status: int, error: Any, complaint: str) -> _Meaning:
    if known := next(filter(None, map(_MEANINGS.get, _codes(error))), None):
        return known
    worded = [meaning for meaning, pattern in _WORDING if re.search(pattern, complaint)]
    if status in (401, 403, 404):
        return next((each for each in worded if each in ("quota", "refused")), "fatal")
    if status == 402:
        return "throttled" if worded[:1] == ["throttled"] else "quota"
    if status in (429, 529):
        # A limit on tokens per minute is worded much like an overflow.
        hopeless = worded[:1] == ["quota"] or "request too large for" in complaint
        return worded[0] if hopeless else "throttled"
    if worded:
        return worded[0]
    if status == 413:
        return "overflow"
    return "transient" if status in (408, 409) or status >= 500 else "fatal"


def _codes(error: Any, depth: int = 3) -> Iterator[str]:
    """The error's codes, the most specific first. A gateway passes its upstream's on as `raw`."""
    if isinstance(error, list) and depth:
        for part in error:
            yield from _codes(part, depth - 1)
    elif isinstance(error, dict) and depth:
        if isinstance(raw := error.get("raw"), str):
            yield from _codes(_unwrap(raw), depth)
        for name in ("details", "metadata", "innererror"):
            yield from _codes(error.get(name), depth - 1)
        codes = map(error.get, _CODE_FIELDS)
        yield from (str(code).lower() for code in codes if isinstance(code, str | int))


def _advice(status: int, credential: str | None) -> str:
    if status in (401, 403):
        return f"access was denied; check {credential}. " if credential else "access was denied. "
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
