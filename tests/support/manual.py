"""The pages of the manual, and their examples."""

import re
from pathlib import Path

from attrs import frozen

from support.project import agent

ROOT = Path(__file__).parents[2]
PAGES = {
    page: page.read_text("utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
FENCE = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.M | re.S)
STARTER_AGENTS = [agent(name) for name in ("explorer", "reviewer", "builder")]


@frozen
class Block:
    """A fenced block. `title` says what it is, such as the file that it belongs in."""

    name: str
    language: str
    title: str
    code: str


def blocks(*languages, pages=PAGES):
    return [
        Block(f"{page.relative_to(ROOT)}-{number}", *parts)
        for page in pages
        for number, parts in enumerate(FENCE.findall(PAGES[page]), 1)
        if parts[0] in languages
    ]
