"""The generated reference. The site's build also fills the parts that start other programs."""

import re
import runpy

import pytest

from support.manual import PAGES, ROOT

generator = runpy.run_path(str(ROOT / "docs/generate.py"))


def filled(name):
    return generator["fill"](PAGES[ROOT / "docs/reference" / name])


def test_every_command_and_flag_that_a_page_uses_is_listed():
    page = filled("cli.md")
    listed = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", page)) | set(
        re.findall(r"### (\w+)", page)
    )
    lines = re.findall(r"aether-orchestra(?:-mcp)? ([^`#\n]*)", "\n".join(PAGES.values()))
    used = {word for line in lines for word in re.findall(r"^[a-z]+| --?[a-z][\w-]*", line)}
    assert {"run", " --html"} <= used
    assert {word.strip() for word in used} - listed == set()


def test_nested_keys_are_listed_once():
    page = filled("settings.md")
    assert "| `providers.NAME.keyEnv` | string | The name of the variable" in page
    assert "| `limits.maxTurns` | integer |" in page
    assert "agents.NAME.limits.maxTurns" not in page


def test_tools_that_are_offered_only_on_a_condition_are_listed():
    listed = set(re.findall(r"### (\w+__\w+)", filled("tools.md")))
    assert {"coding__web_search", "coding__lsp_symbol"} <= listed
    assert {"subagents__apply_subagent_changes", "skills__get_skills"} <= listed


def test_help_text_is_not_read_as_markup():
    row = (generator["prose"]("*.py, <b> or `a_*`\nand x | y"),)
    [table] = generator["table"](("Meaning",), [row])
    assert table.splitlines()[2] == r"| \*.py, \<b> or `a_*` and x \| y |"


def test_an_unknown_part_fails_the_build():
    with pytest.raises(ValueError, match="no part named 'comands'"):
        generator["fill"]("<!-- generated: comands -->")
