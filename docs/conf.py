"""Sphinx's settings. Pages are plain Markdown, so that they read as well in the repository."""

import inspect
import re
import sys
from pathlib import Path

import attrs
from sphinx.application import Sphinx

sys.path.insert(0, str(Path(__file__).parent))

from generate import fill

import aether_orchestra

project = html_title = "Aether Orchestra"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_copy_source = html_show_copyright = False
myst_heading_anchors = 3
smartquotes = False  # It would turn the two hyphens of a flag into a dash.

default_role = "literal"
autodoc_default_options = {"members": True, "undoc-members": True, "special-members": "__call__"}
python_maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"
add_module_names = False

# Programs are handed these, so their constructors are private.
NOT_CONSTRUCTED = {"Batch", "Context", "Orchestra", "SpawnTool"}


def sidebar(index: str) -> str:
    """The pages that each section of the index links to, so that they are listed only there."""
    trees = ""
    for title, text in re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", index, re.M):
        pages = "\n".join(re.findall(r"\]\((\S+)\.md\)", text))
        trees += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{pages}\n```\n"
    return trees


def complete(app: Sphinx, page: str, source: list[str]) -> None:
    source[0] = fill(source[0]) + (sidebar(source[0]) if page == "index" else "")


def hide_constructor(app: Sphinx, kind: str, name: str, *_: object) -> tuple[str, None] | None:
    return ("", None) if name.rpartition(".")[2] in NOT_CONSTRUCTED else None


def name_bases(app: Sphinx, kind: str, name: str, it: object, _: object, lines: list[str]) -> None:
    """autodoc's own line of bases would show `object`, and private ones."""
    for base in it.__bases__ if inspect.isclass(it) else ():
        if base.__name__ in aether_orchestra.__all__:
            lines += ["", f"A kind of :class:`{base.__name__}`.", ""]


def skip_fields(app: Sphinx, kind: str, name: str, *_: object) -> bool | None:
    """An attrs class's signature already shows its fields."""
    owner = app.env.current_document.autodoc_class
    if kind == "module" or owner in NOT_CONSTRUCTED:
        return None
    cls = getattr(aether_orchestra, owner, object)
    return True if attrs.has(cls) and name in attrs.fields_dict(cls) else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_fields)
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("autodoc-process-docstring", name_bases)
    app.connect("source-read", complete)
