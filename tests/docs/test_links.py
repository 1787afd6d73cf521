"""The pages as they read in the repository. The site's build checks its own links."""

import re

from support.manual import FENCE, PAGES, ROOT


def anchors(text):
    """As GitHub names headings."""
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", text), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", PAGES[page]))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target.read_text("utf-8")))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    assert {target for target, _ in links(index)} == set(ROOT.glob("docs/**/*.md")) - {index}


def test_no_block_is_written_so_that_the_tests_would_miss_it():
    assert [page.name for page, text in PAGES.items() if "```" in FENCE.sub("", text)] == []
    languages = {language for text in PAGES.values() for language, _, _ in FENCE.findall(text)}
    assert languages <= {"console", "json", "markdown", "python", "sh", "text", "toml"}
