"""From a response's bytes to text for a model. This is slow work, meant for a thread."""

import re

from attrs import frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._util.text import one_line

_HTML = ("text/html", "application/xhtml+xml")
# The converter repeats the head's metadata there. A rule in the page has a blank line after it.
_FRONT_MATTER = re.compile(r"\A---\n(?!\n).*?\n---\n+", re.DOTALL)
_TEXT = re.compile(
    r"text/.*|.*[/+](?:x-)?(?:json|ndjson|xml|yaml|toml|javascript|sh|sql)"
    r"|application/octet-stream|"  # many hosts know no better for source files
)


@frozen
class Page:
    text: str
    title: str | None = None
    byline: str | None = None
    notes: tuple[str, ...] = ()


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def refuse_unreadable(content_type: str) -> None:
    if not _TEXT.fullmatch(kind := media_type(content_type)):
        raise ToolError(f"This is {one_line(kind, 80)}; web_fetch reads only HTML and text.")


def read_page(body: bytes, content_type: str, url: str) -> Page:
    from w3lib.encoding import html_to_unicode

    _, text = html_to_unicode(content_type, body)
    if media_type(content_type) in _HTML:
        return _from_html(text, url)
    if "\0" in text:
        raise ToolError("This is binary data; web_fetch reads only HTML and text.")
    return Page(text)


def _from_html(html: str, url: str) -> Page:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=url,
        compact_tables=True,
        inline_data_media="alt_text_only",
        # Some frameworks put the whole page in a form.
        preprocessing=PreprocessingOptions(remove_forms=False),
    )
    try:
        result = convert(html, options)
    except Exception as error:  # the library's errors share no narrower base
        raise ToolError(f"The page could not be converted: {one_line(str(error))}") from None
    about = result.metadata.document
    return Page(
        _FRONT_MATTER.sub("", result.content or ""),
        title=one_line(about.title or "", 300) or None,
        byline=one_line(about.author or "") or None,
        notes=tuple(one_line(warning.message) for warning in result.warnings[:3]),
    )
