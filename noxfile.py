"""`nox` runs the quick checks; the sessions `slow`, `bench`, `peers` and `bill` run the rest."""

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
EXTRAS = f".[{','.join(PROJECT['project']['optional-dependencies'])}]"


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


@nox.session
def lint(session: nox.Session) -> None:
    """Style for all code; types and import contracts for the source."""
    session.install("-e", EXTRAS, *group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """The quick suite, against the built wheel with no extras."""
    session.install("--reinstall-package=aether-orchestra", ".", *group("test"))
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """The manual, as a site in site/. A broken link or a page left out of the index fails."""
    session.install("-e", ".", *group("docs"))
    session.run("sphinx-build", "--fail-on-warning", "--fresh-env", "--quiet", "docs", "site")


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """The tests that download a model or need other programs."""
    session.install("-e", EXTRAS, *group("test"), *group("slow"))
    # Two files at a time, as many of these tests mostly wait.
    options = "--timeout=900", "-n2", "--dist=loadfile"
    session.run("pytest", *options, *(session.posargs or ["tests/slow"]))


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """The benchmarks that need no peers: all of them, or those named after `--`."""
    session.install("-e", ".")
    for name in session.posargs or ["cancel", "graph", "overlap", "worktree"]:
        session.run("python", "-m", f"benchmarks.{name}", env={"PYTHONPATH": "tests"})


@nox.session(default=False)
def peers(session: nox.Session) -> None:
    """The cost beside other frameworks. With no options, it rewrites the figures in docs/."""
    session.install("-e", ".", *group("bench"))
    session.run("python", "-m", "benchmarks.peers", *session.posargs)


@nox.session(default=False)
def bill(session: nox.Session) -> None:
    """What a fan-out is billed, beside other frameworks: all of them, or those named after `--`."""
    session.install("-e", ".", *group("bench"))
    session.run("python", "-m", "benchmarks.bill", *session.posargs, env={"PYTHONPATH": "tests"})
