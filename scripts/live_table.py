"""Makes docs/live-table.svg: a real `run` on a scripted model, as a terminal emulator shows it.

Run it with a Python that has the project and its `test` group installed.
"""

import json
import os
import re
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "tests"))

from support.model_server import ModelServer, call, hang, report  # noqa: E402
from support.project import CLI, Project, agent  # noqa: E402
from support.window import open_window  # noqa: E402

COLUMNS, CELL, LINE, MARGIN = 100, 8.4, 21, 18
COLOURS = {"green": "#5bc983", "cyan": "#5fc3e4", "red": "#ff8080", "brown": "#e6bd5c"}
COMMAND = "aether-orchestra run --tasks tasks.json"


def spawn(*prompts):
    tasks = [{"agentName": "explore", "prompt": prompt} for prompt in prompts]
    return call("subagents__spawn_subagent", tasks=tasks)


LOOK = call("coding__list_files")
TASKS = {"api": "explore", "schema": "explore", "diff": "review", "retry": "build", "docs": "build"}
TURNS = {
    "api": [LOOK, LOOK, report("14 routes, all behind require_user")],
    "schema": [LOOK, report("9 tables; orders has no index on user_id")],
    "diff": [LOOK, spawn("callers", "coverage")],
    "callers": [LOOK, report("charge() has 3 callers")],
    "coverage": [LOOK, LOOK, hang()],
    "retry": [LOOK, LOOK, LOOK, LOOK, call("coding__bash", command="sh test.sh billing")],
    "docs": [LOOK, LOOK, LOOK, hang()],
}


def script(seen):
    prompt = seen.prompt.split()[0]
    tokens = 1400 * (seen.turn + 1) + 170 * len(prompt)
    return TURNS[prompt][seen.turn].using(tokens, 180).after(0.6 + len(prompt) / 10)


def svg(screen, rows):
    lines = [f'<text x="{MARGIN}" y="{MARGIN + 14}">$ {COMMAND}</text>']
    for row in range(rows):
        cells = [screen.buffer[row][column] for column in range(COLUMNS)]
        spans, column = [], 0
        for (colour, bold), run in groupby(cells, lambda cell: (cell.fg, cell.bold)):
            text = "".join(cell.data for cell in run)
            style = f' fill="{COLOURS[colour]}"' if colour in COLOURS else ""
            style += ' font-weight="bold"' * bold
            # Each column's text is placed, so that they line up in whatever font the reader has.
            for words in re.finditer(r"\S+( \S+)*", text):
                x = MARGIN + (column + words.start()) * CELL
                spans.append(f'<tspan x="{x:.1f}"{style}>{escape(words[0])}</tspan>')
            column += len(text)
        if spans:
            lines.append(f'<text y="{MARGIN + 14 + (row + 1) * LINE}">{"".join(spans)}</text>')
    width, height = round(COLUMNS * CELL + 2 * MARGIN), (rows + 1) * LINE + 2 * MARGIN
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" fill="#e2e6ee" font-size="14" '
        'font-family="Menlo, DejaVu Sans Mono, Consolas, monospace">'
    )
    paper = '<rect width="100%" height="100%" rx="8" fill="#14171d"/>'
    return "\n".join([head, paper, *lines, "</svg>\n"])


def main():
    with tempfile.TemporaryDirectory() as folder, ModelServer(script) as model:
        os.environ.update(AETHER_HOME=f"{folder}/home", AETHER_ORCHESTRA_STATE=f"{folder}/state")
        os.environ["AETHER_ORCHESTRA_TRUST"] = "1"
        project = Project(f"{folder}/project", model.url)
        servers = {"coding": {"type": "in-memory"}, "subagents": {"type": "in-memory"}}
        agents = map(agent, ("explore", "review", "build"))
        project.configure(*agents, mcps=[{"type": "inline", "servers": servers}])
        price = {"inputUsdPerMtok": 3, "outputUsdPerMtok": 15}
        project.orchestra_json(models={"llamacpp:scripted": price})
        project.write("test.sh", "sleep 60")
        tasks = [{"agentName": name, "prompt": prompt} for prompt, name in TASKS.items()]
        project.write("tasks.json", json.dumps({"tasks": tasks}))
        with open_window([CLI, *COMMAND.split()[1:]], project.root, COLUMNS) as window:
            text = window.until(lambda text: "sh test.sh" in text and "4 running, 3 done" in text)
            picture = svg(window.screen, len(text.splitlines()))
            window.type("\x03")
            window.finish()
    (REPOSITORY / "docs" / "live-table.svg").write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
