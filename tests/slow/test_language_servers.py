"""The language-server tools against real servers, each alone on PATH."""

import shutil

import pytest

from aether_orchestra import Succeeded
from support.model_server import call, report, turns

PYTHON = {
    "shapes.py": '''\
# area is what shapes have.
class Shape:
    def size(self) -> int:
        return 0


class Square(Shape):
    def size(self) -> int:
        return 1


def area(side: int) -> int:
    """Square units."""
    return side * side
''',
    "größe 1.py": """\
\ufefffrom shapes import area\r
def total() -> int:\r
    return len("😀é") + area(2)\r
""",
}
TYPESCRIPT = {
    "shapes.ts": """\
// area is what shapes have.
export interface Shape {
    size(): number;
}


export class Square implements Shape {
    size(): number { return 1; }
}

/** Square units. */
export function area(side: number): number {
    return side * side;
}
""",
    "größe 1.ts": """\
\ufeffimport { area } from "./shapes";\r
export function total(): number {\r
    return "😀é".length+area(2); }\r
""",
}
NAMESAKE = {"py": "side = 1", "ts": "const side = 1;"}


@pytest.fixture
def only(tmp_path, monkeypatch):
    def install(server):
        folder = tmp_path / "bin"
        folder.mkdir()
        for name in (server, "bash", "mv", "sed", *(["node"] if server != "ty" else [])):
            program = shutil.which(name)
            assert program, f"{name} is not on PATH; .ci/run installs it"
            (folder / name).symlink_to(program)
        monkeypatch.setenv("PATH", str(folder))

    return install


@pytest.mark.parametrize(
    ("server", "files"),
    [
        ("ty", PYTHON),
        ("pyright-langserver", PYTHON),
        ("typescript-language-server", TYPESCRIPT),
        ("typescript-language-server", TYPESCRIPT | {"tsconfig.json": "{}"}),
    ],
    ids=["ty", "pyright", "typescript", "typescript with tsconfig"],
)
def test_every_tool(project, model, only, server, files):
    only(server)
    home, user, *_ = files
    builtin = "len" if files is PYTHON else "length"
    for name, text in files.items():
        project.write(name, text)

    def ask(operation, path, symbol, **more):
        return call("coding__lsp_symbol", operation=operation, filePath=path, symbol=symbol, **more)

    def shell(command):
        return call("coding__bash", command=command)

    steps = {
        "references": ask("references", home, "area"),
        "definition": ask("definition", user, "area", line=3, contextLines=1),
        "hover": ask("hover", user, "area", line=3),
        "implementation": ask("implementation", home, "size", line=3),
        "incoming": ask("incomingCalls", home, "area"),
        "outgoing": ask("outgoingCalls", user, "total"),
        "clean": call("coding__lsp_check_errors"),
        "rename": call("coding__lsp_rename", filePath=user, symbol="area", newName="fläche"),
        "renamed": call("coding__lsp_check_errors"),
        "break": shell(f"sed -i.bak s/fläche/other/ {home}"),
        "broken": call("coding__lsp_check_errors", filePath=user),
        "workspace": call("coding__lsp_check_errors"),
        "mend": shell(f"sed -i.bak s/other/fläche/ {home}"),
        "mended": call("coding__lsp_check_errors", filePath=user),
        "remove": shell(f"mv {home} away"),
        "removed": call("coding__lsp_check_errors", filePath=user),
        "restore": shell(f"mv away {home}"),
        "restored": call("coding__lsp_check_errors", filePath=user),
        "builtin": call("coding__lsp_rename", filePath=user, symbol=builtin, newName="mine"),
        "add": shell(f"echo '{NAMESAKE[home[-2:]]}' >> {home}"),
        "namesakes": call("coding__lsp_rename", filePath=home, symbol="side", newName="bulk"),
    }
    model.script = turns(*steps.values(), report("done"))
    assert isinstance(project.run(), Succeeded)
    said = dict(zip(steps, model.requests[-1].results, strict=True))

    use = f"{user}:3:24"
    assert use in said["references"]
    assert f"{home}:12:" in said["definition"]
    assert "13\t    " in said["definition"]
    assert "Square units." in said["hover"]
    if server == "pyright-langserver":
        assert "has no implementation feature" in said["implementation"]
    else:
        assert f"{home}:8:" in said["implementation"]
    assert f"{use} (total)" in said["incoming"]
    assert f"{use} (area)" in said["outgoing"]
    for step in ("clean", "renamed"):
        assert "complete: true\nfilesChecked: 2\nerrors: 0" in said[step]
    assert "totalEdits: 3\nfilesAffected: 2" in said["rename"]
    assert (project.root / user).read_bytes() == files[user].replace("area", "fläche").encode()
    for step in ("broken", "workspace", "removed"):
        assert "errors: 1" in said[step]
        assert f"{user}:1:" in said[step]
    for step in ("mended", "restored"):
        assert "errors: 0" in said[step]
    assert "success" not in said["builtin"]
    assert "Different things have that name" in said["namesakes"]
