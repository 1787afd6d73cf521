"""Follows docs/tutorial.md in one shell, as its reader would, with a scripted model.

In a `console` block, `$ ` starts a command, and the other lines must be in its output, in order.
There `…` is any text and an id is any id, which later commands then use. A block with a title is
saved as that file.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from support.manual import ROOT, blocks
from support.model_server import call, calls, report, turns

PAGE = ROOT / "docs/tutorial.md"
ID = re.compile(r"\b[0-9a-f]{6,32}\b")
DONE = "-- the command exited with "


def read(*names):
    return calls(*(("coding__read_file", {"filePath": name}) for name in names))


def edit(name, old, new):
    return call("coding__edit_file", filePath=name, edits=[{"oldString": old, "newString": new}])


def fix(module, old, new, test, summary):
    tests, start = f"test_{module}", "(unittest.TestCase):\n"
    added = f"{start}    def test_the_rule(self):\n        assert {test}\n\n"
    steps = read(module, tests), edit(module, old, new), edit(tests, start, added)
    return turns(*steps, report(summary))


# By the start of the prompt.
SCRIPTS = {
    "Does shipping.py": turns(
        read("README.md"),
        read("shipping.py"),
        report("No. An order of exactly 5000 pays for shipping, since line 2 has > for >=."),
    ),
    "Does coupons.py": turns(
        read("README.md"),
        read("coupons.py"),
        report('No. Line 5 looks the code up as it was typed, so "welcome" takes nothing off.'),
    ),
    "Fix shipping.py": fix(
        *("shipping.py", "> 5000", ">= 5000", "shipping_cost(5000) == 0"),
        "An order of 5000 now ships free, and a test covers it.",
    ),
    "Fix coupons.py": fix(
        *("coupons.py", "get(code,", "get(code.upper(),", 'discounted(2000, "welcome") == 1800'),
        "Codes now work in either case, and a test covers it.",
    ),
}


def script(seen):
    [chosen] = (each for start, each in SCRIPTS.items() if seen.prompt.startswith(start))
    return chosen(seen)


def steps(install):
    """Each command, with the lines that the page shows beneath it."""
    for block in blocks("sh", "console", "json", pages=[PAGE]):
        if block.language == "console":
            for step in re.split(r"^\$ ", block.code, flags=re.M)[1:]:
                command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
                yield command, [line for line in shown.splitlines() if line]
        elif block.title:
            yield f"printf %s {shlex.quote(block.code)} > {block.title}", []
        elif install:
            yield from ((line, []) for line in block.code.splitlines())


def match(shown, output):
    """The ids that the page shows, each with the one that was printed in its place."""
    ids, lines = {}, iter(output.splitlines())
    for line in shown:
        pattern = ID.sub("([0-9a-f]+)", re.escape(line)).replace("…", ".*")
        found = next(filter(None, (re.fullmatch(pattern, each) for each in lines)), None)
        assert found, f"The tutorial shows\n{line}\nbut the output is\n{output}"
        ids.update(zip(ID.findall(line), found.groups(), strict=True))
    return ids


def follow(clone, home, model, *, install=False):
    """Without `install`, the commands are those beside this Python."""
    model.script = script
    (home / ".aether").mkdir(parents=True)
    settings = {"agents": [], "providers": {"anthropic": {"url": model.url}}}
    (home / ".aether/settings.json").write_text(json.dumps(settings))
    (home / ".gitconfig").write_text("[user]\nname = Reader\nemail = reader@localhost\n")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("AETHER_", "GIT_", "XDG_"))}
    env["HOME"] = str(home)
    if not install:
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    ids = {}

    def real(id):
        starting = (ids[shown] for shown in ids if shown.startswith(id[0]))
        return next(starting, id[0])[: len(id[0])]

    with subprocess.Popen(["bash"], cwd=clone, env=env, encoding="utf-8", **pipes) as shell:
        for command, shown in steps(install):
            line = f"{{ {ID.sub(real, command)}\n}} </dev/null; printf '\\n%s\\n' \"{DONE}$?\""
            print(line, file=shell.stdin, flush=True)
            output = ""
            while (line := shell.stdout.readline()) and not line.startswith(DONE):
                output += line
            assert line == f"{DONE}0\n", f"{command}\n{output}"
            ids |= match(shown, output)
    return home / "shop"
