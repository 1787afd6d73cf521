"""Follows docs/tutorial.md in one shell, as its reader would, with a scripted model.

In a `console` block, `$ ` starts a command, and the other lines must be in its output, in order.
There `…` is any text and an id is any id, which later commands then use. A block with a title is
saved as that file. A command whose output ends in `^C` gets a terminal, until that shows the rest.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from support.manual import ROOT, blocks
from support.model_server import call, calls, fail, hang, report, turns
from support.project import CLI
from support.window import open_window

PAGE = ROOT / "docs/tutorial.md"
ID = re.compile(r"\b[0-9a-f]{6,32}\b")
LAST_STEP = "$ mkdir products"
PRODUCTS = [f"products/p{number}.py" for number in range(10, 50)]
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
    "List the paths": turns(report("There are forty.", data=PRODUCTS)),
    "Review these": turns(report("Each price is a hundred times what it was.")),
}


def move(seen, troubled):
    """Three builders stall and five fail, each once."""
    path = re.search(r"Change PRICE in (\S+)", json.dumps(seen.history[0]))[1]
    if seen.turn == 1 and path in PRODUCTS[:8] and path not in troubled:
        troubled.add(path)
        return hang() if path in PRODUCTS[:3] else fail(400)
    cents = "99  # cents" if "names the unit" in json.dumps(seen.history) else "99"
    if not seen.results or "Call read_file first" in seen.results[-1]:  # as after a restart
        return read(path)
    if "File edited" in seen.results[-1]:
        return report("It is in cents.")
    return edit(path, ".99", cents)


def script(troubled, seen):
    if "from dollars to cents" in json.dumps(seen.history[0]):
        return move(seen, troubled)
    [chosen] = (each for start, each in SCRIPTS.items() if seen.prompt.startswith(start))
    return chosen(seen)


def steps(whole):
    """Each command, with the lines that the page shows beneath it."""
    for block in blocks("sh", "console", "json", pages=[PAGE]):
        if block.language == "console":
            for step in re.split(r"^\$ ", block.code, flags=re.M)[1:]:
                if not whole and f"$ {step}".startswith(LAST_STEP):
                    return
                command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
                yield command, [line for line in shown.splitlines() if line]
        elif block.title:
            yield f"printf %s {shlex.quote(block.code)} > {block.title}", []
        elif whole:
            yield from ((line, []) for line in block.code.splitlines())


def match(shown, output):
    """The ids that the page shows, each with the one that was printed in its place."""
    ids, lines = {}, iter(output.splitlines())
    for line in shown:
        pattern = ID.sub("([0-9a-f]+)", re.escape(line)).replace("…", ".*")
        pattern = re.sub(r"(?<=[^ \\])(\\ ){2,}", " +", pattern)  # the gaps of a table
        found = next(filter(None, (re.fullmatch(pattern, each) for each in lines)), None)
        assert found, f"The tutorial shows\n{line}\nbut the output is\n{output}"
        ids.update(zip(ID.findall(line), found.groups(), strict=True))
    return ids


def watch(command, shown, folder, env):
    def is_shown(text):
        with suppress(AssertionError):
            return match(shown, text)

    variables = [f"{name}={value}" for name, value in (env | {"TERM": "xterm"}).items()]
    command = ["/usr/bin/env", "-i", *variables, CLI, *shlex.split(command)[1:]]
    with open_window(command, folder, columns=140) as window:
        ids = match(shown, window.until(is_shown, seconds=300))
        window.type("\x03")
        assert window.finish() == 130
    return ids


def follow(clone, home, model, *, whole=False):
    """Unless `whole`, it neither installs nor takes the last step, which is long."""
    model.script = partial(script, set())
    (home / ".aether").mkdir(parents=True)
    settings = {"agents": [], "providers": {"anthropic": {"url": model.url}}}
    (home / ".aether/settings.json").write_text(json.dumps(settings))
    (home / ".gitconfig").write_text("[user]\nname = Reader\nemail = reader@localhost\n")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("AETHER_", "GIT_", "XDG_"))}
    env["HOME"] = str(home)
    if not whole:
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    ids = {}

    def real(id):
        starting = (ids[shown] for shown in ids if shown.startswith(id[0]))
        return next(starting, id[0])[: len(id[0])]

    with (
        subprocess.Popen(["bash"], cwd=clone, env=env, encoding="utf-8", **pipes) as shell,
        ExitStack() as stack,
    ):
        if whole:  # A failure must not leave the detached batch running.
            cancel = [CLI, "cancel", "last", "--dir", home / "shop"]
            stack.callback(subprocess.run, cancel, env=env, capture_output=True)
        for command, shown in steps(whole):
            if shown[-1:] == ["^C"]:
                ids |= watch(command, shown[:-1], home / "shop", env)
                continue
            line = f"{{ {ID.sub(real, command)}\n}} </dev/null; printf '\\n%s\\n' \"{DONE}$?\""
            print(line, file=shell.stdin, flush=True)
            output = ""
            while (line := shell.stdout.readline()) and not line.startswith(DONE):
                output += line
            assert line == f"{DONE}0\n", f"{command}\n{output}"
            ids |= match(shown, output)
    return home / "shop"
