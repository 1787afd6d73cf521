"""Which server reads which files."""

import keyword
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.messages import Json


@frozen(eq=False, kw_only=True)
class Language:
    """`suffixes` gives each one's LSP language id. The first of `commands` on PATH is run."""

    name: str
    suffixes: Mapping[str, str]
    commands: tuple[str, ...]
    install: str
    project_files: tuple[str, ...]  # a change to one of these restarts the server
    options: Json = field(factory=dict)
    keywords: Sequence[str] = ()  # for servers that would rename to one
    needs_users_open: bool = False  # it may not have found the files that are not open
    partial_while_busy: bool = True  # so questions wait until it reports no work in progress
    reports_status: bool = False  # its answers are empty until it says that it is ready
    caveat: str | None = None  # for a check
    users_caveat: str | None = None  # for an answer that spans files

    def command(self, environ: Mapping[str, str]) -> list[str]:
        folders = os.pathsep.join(os.get_exec_path(environ))
        for name, *arguments in map(str.split, self.commands):
            if program := shutil.which(name, path=folders):
                return [str(Path(program).absolute()), *arguments]
        names = ", ".join(command.split()[0] for command in self.commands)
        raise ToolError(
            f"No {self.name} language server is on PATH (looked for {names}). "
            f"To install one: {self.install}"
        )


LANGUAGES = (
    Language(
        name="Python",
        suffixes={".py": "python", ".pyi": "python"},
        commands=("basedpyright-langserver --stdio", "pyright-langserver --stdio", "ty server"),
        install="uv tool install ty",
        project_files=("pyproject.toml", "pyrightconfig.json", "ty.toml", "uv.lock"),
        keywords=keyword.kwlist,
        needs_users_open=True,
        # These work out each answer on demand, and pyright leaves some progress unended.
        partial_while_busy=False,
    ),
    Language(
        name="TypeScript and JavaScript",
        suffixes=dict.fromkeys((".ts", ".mts", ".cts"), "typescript")
        | dict.fromkeys((".js", ".mjs", ".cjs"), "javascript")
        | {".tsx": "typescriptreact", ".jsx": "javascriptreact"},
        commands=("typescript-language-server --stdio",),
        install="npm install -g typescript-language-server typescript@5",
        project_files=("tsconfig*.json", "jsconfig.json", "package.json"),
        # The syntax server would answer from one file alone while the project loads.
        options={
            "disableAutomaticTypingAcquisition": True,
            "tsserver": {"useSyntaxServer": "never"},
        },
        needs_users_open=True,
    ),
    Language(
        name="Rust",
        suffixes={".rs": "rust"},
        commands=("rust-analyzer",),
        install="rustup component add rust-analyzer rust-src",
        project_files=("Cargo.toml", "rust-project.json"),
        # Its `cargo check` would compete with children's builds, and ends at no known time.
        options={"checkOnSave": False},
        reports_status=True,
        caveat="rust-analyzer misses some errors, such as borrows; `cargo check` finds them all.",
    ),
    Language(
        name="Go",
        suffixes={".go": "go"},
        commands=("gopls",),
        install="go install golang.org/x/tools/gopls@latest",
        project_files=("go.mod", "go.work"),
        options={"pullDiagnostics": True},
    ),
    Language(
        name="C and C++",
        suffixes=dict.fromkeys((".c", ".h"), "c")
        | dict.fromkeys((".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx"), "cpp"),
        commands=("clangd --log=error --limit-references=0 --rename-file-limit=0",),
        install="apt install clangd, or brew install llvm",
        project_files=("compile_commands.json", "compile_flags.txt", ".clangd"),
        users_caveat="Without compile_commands.json, clangd may miss uses in other files.",
        needs_users_open=True,
    ),
)
BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.suffixes}


def language_of(path: Path, given: str) -> Language:
    if path.suffix not in BY_SUFFIX:
        raise ToolError(f"No language server reads {given}. They read {' '.join(BY_SUFFIX)}.")
    return BY_SUFFIX[path.suffix]
