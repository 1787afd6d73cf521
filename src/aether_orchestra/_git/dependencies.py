"""What a project needs that git ignores: its Python environments, packages and listed files.

A child gets its own of each, so that it can install, upgrade and delete freely.
"""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

import trio

_MODULES = (".py", ".so", ".pyd", ".dylib")
_MAX_SCRIPT_BYTES = 1 << 16
# What `#!` cannot name, such as a path with a space, a shell can. To Python this is a string.
_LAUNCHER = "#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n"
_FIRST_LINES = re.compile(
    r"#!(?:/bin/sh\n'''exec' .*\n' '''|(?!/usr/bin/env).*/(?:python|pypy).*)\n"
)


def python_environments(top: Path, names: Iterable[str], environ: Mapping[str, str]) -> list[Path]:
    """The virtual environments among the paths that git does not track, and the active ones."""
    places = [top / name for name in names if name.endswith("/") or "venv" in name]
    places = [each.parent if each.name == "pyvenv.cfg" else each for each in places]
    active = [environ.get(name, "") for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")]
    active += (str(Path(folder).parent) for folder in os.get_exec_path(environ))
    places += (Path(each) for each in active if Path(each).is_absolute())
    return [each for each in dict.fromkeys(places) if os.access(each / "pyvenv.cfg", os.R_OK)]


def generated_modules(top: Path, ignored: Iterable[str]) -> list[str]:
    """What a build leaves inside a Python package, such as `_version.py` or an extension."""
    modules = (name for name in ignored if name.endswith(_MODULES))
    return [name for name in modules if (top / name).with_name("__init__.py").exists()]


def layer_python(theirs: Path, ours: Path, top: Path, copy: Path) -> None:
    """Make an environment that imports from `theirs` whatever it has not installed itself.

    Editable installs of the project at `top` lead to `copy`. Installers see every package as
    installed, but with no files, so replacing one deletes nothing of the user's.
    """
    inside = re.compile(rf"(?!{re.escape(str(theirs))}/){re.escape(str(top))}(?![\w.~-])")

    def moved(source: Path) -> bytes:
        text = inside.sub(lambda _: str(copy), os.fsdecode(source.read_bytes()))
        return os.fsencode(text.replace(f"file://{quote(str(top))}", f"file://{quote(str(copy))}"))

    (ours / "bin").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(theirs / "pyvenv.cfg", ours / "pyvenv.cfg")
    (ours / ".gitignore").write_text("*\n")
    if (theirs / "lib64").is_symlink():
        (ours / "lib64").symlink_to("lib")
    for program in theirs.glob("bin/*"):
        if program.is_file():
            _copy_program(program, theirs, ours)
    for site in theirs.glob("lib/*/site-packages"):
        own = ours / site.relative_to(theirs)
        own.mkdir(parents=True)
        # First by name, as the other such files may import from it.
        (own / "0-aether-orchestra.pth").write_bytes(os.fsencode(f"{site}\n"))
        for each in site.iterdir():
            if each.suffix == ".dist-info" and each.is_dir():
                _copy_metadata(each, own / each.name, moved)
            elif _is_import_hook(each.name) and each.is_file():
                (own / each.name).write_bytes(moved(each))


def _is_import_hook(name: str) -> bool:
    if name.endswith("-nspkg.pth"):  # It would bind its namespace to the folder that it is in.
        return False
    return name.endswith((".pth", ".egg-link")) or ("editable" in name and name.endswith(".py"))


def _copy_metadata(source: Path, target: Path, moved: Callable[[Path], bytes]) -> None:
    target.mkdir()
    files = [each for each in source.iterdir() if each.name != "RECORD" and each.is_file()]
    for each in files:
        data = moved(each) if each.name == "direct_url.json" else each.read_bytes()
        (target / each.name).write_bytes(data)
    names = (*(each.name for each in files), "RECORD")
    (target / "RECORD").write_text("".join(f"{target.name}/{name},,\n" for name in names))


def _copy_program(program: Path, theirs: Path, ours: Path) -> None:
    target = ours / "bin" / program.name
    if re.fullmatch(r"(python|pypy)[\d.]*t?", program.name):
        target.symlink_to(program.readlink() if program.is_symlink() else program)
        return
    with program.open("rb") as file:
        text = os.fsdecode(file.read(_MAX_SCRIPT_BYTES + 1))
    if first := _FIRST_LINES.match(text):
        launcher = _LAUNCHER.format(python=shlex.quote(str(ours / "bin" / "python")))
        text = launcher + os.fsdecode(program.read_bytes())[first.end() :]
    elif program.name.lower().startswith("activate"):
        text = text.replace(f"={theirs}\n", f"={shlex.quote(str(ours))}\n")
        text = text.replace(str(theirs), str(ours))
    else:  # Not a link, which an installer could write through.
        text = f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n'
    target.write_bytes(os.fsencode(text))
    shutil.copymode(program, target)


def copy_packages(source: Path, target: Path, top: Path, copy: Path, *, link: bool) -> None:
    """Copy a `node_modules`, or with `link` share its packages' files. Run it in a thread.

    Links to the project at `top`, as workspaces have, lead to `copy`.
    """

    def walk(old: str, new: str, share: bool) -> None:
        trio.from_thread.check_cancelled()
        Path(new).mkdir(parents=True, exist_ok=True)
        with os.scandir(old) as found:
            entries = list(found)
        for each in entries:
            path = f"{new}/{each.name}"
            # Installers replace a package whole, but write their own state in place.
            shared = share and not (old == str(source) and each.name[0] == ".")
            if each.is_symlink():
                to = Path(each.path).readlink()
                Path(path).symlink_to(copy / to.relative_to(top) if to.is_relative_to(top) else to)
            elif each.is_dir():
                if each.name != ".cache" or old != str(source):
                    walk(each.path, path, shared or (share and each.name in (".pnpm", ".bun")))
            elif each.is_file():
                (os.link if shared else shutil.copy2)(each.path, path)

    walk(str(source), str(target), link)
