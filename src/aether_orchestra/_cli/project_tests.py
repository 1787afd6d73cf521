"""Finding the command that runs a project's tests, without running anything."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_PYTEST_FILES = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini")
_TEST_FILES = ("test_*.py", "*_test.py", "test*/**/test_*.py", "test*/**/*_test.py")
_LOCK_FILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_BY_FILE = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "gradlew": "./gradlew test",
    "mvnw": "./mvnw -q test",
    "pom.xml": "mvn -q test",
    "mix.exs": "mix test",
}


def find_test_command(root: Path) -> str | None:
    """The first likely one whose program is installed."""
    others = (command for name, command in _BY_FILE.items() if (root / name).exists())
    make = ["make test"] * bool(re.search(r"^test\s*:(?!=)", _text(root / "Makefile"), re.M))
    for command in (*_python(root), *_node(root), *others, *make):
        program = command.split()[0]
        if shutil.which(root / program if "/" in program else program):
            return command
    return None


def _python(root: Path) -> Iterator[str]:
    tests = list(islice((path for each in _TEST_FILES for path in root.glob(each)), 20))
    settings = "".join(_text(root / name) for name in _PYTEST_FILES)
    configured = re.search(r"^\[(tool[.:])?pytest", settings, re.M)
    if not (tests or configured):
        return
    environments = [name for name in (".venv", "venv", "env") if (root / name / "bin").is_dir()]
    for name in environments:
        if (root / name / "bin" / "pytest").exists():
            yield f"{name}/bin/python -m pytest -q"
    if not configured and all("TestCase" in _text(path) for path in tests):
        python = f"{environments[0]}/bin/python" if environments else "python3"
        folder = tests[0].relative_to(root).parts[0]
        found = tests[0].parent == root or (root / folder / "__init__.py").exists()
        if found or folder.isidentifier():
            yield f"{python} -m unittest" + ("" if found else f" discover -s {folder}")
    if (root / "uv.lock").exists():
        yield "uv run pytest -q"
    if not environments:
        yield "pytest -q"


def _node(root: Path) -> Iterator[str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        script = json.loads(_text(root / "package.json"))["scripts"]["test"]
        if script and "no test specified" not in script:  # as `npm init` writes it
            program = next((p for name, p in _LOCK_FILES.items() if (root / name).exists()), "npm")
            yield "bun run test" if program == "bun" else f"{program} test"


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return path.read_text("utf-8-sig", "replace")
    return ""
