"""The built-in `coding` server: files, search and a shell."""

from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path

from aether_orchestra._core.context import ChildContext
from aether_orchestra._settings.definitions import Settings
from aether_orchestra._tools.access import child_rules
from aether_orchestra._tools.coding.background import open_background
from aether_orchestra._tools.coding.files import FileTools
from aether_orchestra._tools.coding.git import GitTool, has_git
from aether_orchestra._tools.coding.lsp import LanguageTools
from aether_orchestra._tools.coding.lsp.installed import InstalledServers
from aether_orchestra._tools.coding.permissions import MODES, Permissions
from aether_orchestra._tools.coding.rules import Rules
from aether_orchestra._tools.coding.search import SearchTools
from aether_orchestra._tools.coding.shell import Shell
from aether_orchestra._tools.coding.workspace import Workspace, root_dir
from aether_orchestra._tools.flags import Flags
from aether_orchestra._tools.saved_output import BatchOutput
from aether_orchestra._tools.toolset import ToolEnvironment, Toolset
from aether_orchestra._tools.typed import tools_of
from aether_orchestra._tools.web import web_tools
from aether_orchestra._util.paths import real


@lru_cache(maxsize=128)
def _parse(args: tuple[str, ...]) -> Namespace:
    flags = Flags("coding")
    flags.add_argument("--root-dir", type=Path, default=Path(), metavar="DIR")
    flags.add_argument("--rules-dir", type=Path, action="append", metavar="DIR")
    flags.add_argument("--permission-mode", choices=MODES, default="always-allow")
    flags.add_argument("--disable-lsp", action="store_true")
    return flags.parse_args(args)


def _root(args: Sequence[str], settings: Settings, directory: Path) -> Path:
    return root_dir("coding", _parse(tuple(args)).root_dir, settings.root, directory)


def check_args(args: Sequence[str], settings: Settings) -> None:
    _root(args, settings, settings.root)


def workspace_of(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> Workspace:
    root = _root(args, environment.settings, context.directory)
    workspace = Workspace(
        root,
        context.directory,
        environment,
        sandbox=context.sandbox,
        rules=child_rules(context, environment),
        actions=context.state.actions,
    )
    if root != context.directory:
        workspace.note("root", root)
    return workspace


def permissions_of(args: Sequence[str]) -> Permissions:
    return Permissions(_parse(tuple(args)).permission_mode)


@asynccontextmanager
async def open_server(
    args: Sequence[str], context: ChildContext, environment: ToolEnvironment
) -> AsyncIterator[Toolset]:
    """One child's coding tools."""
    flags = _parse(tuple(args))
    workspace, permissions = workspace_of(args, context, environment), permissions_of(args)
    root = workspace.root
    folders = [environment.settings.root / path for path in flags.rules_dir or ()]
    rules = Rules(folders, (root, real(context.directory)) if folders else (), context)
    saved = BatchOutput(environment, context.batch_id)
    async with open_background() as background:
        tools = tools_of(FileTools(workspace, permissions, rules))
        if context.sandbox and not context.sandbox.may_write(root):
            tools = [tool for tool in tools if tool.spec.hints["readOnly"]]
        tools += tools_of(Shell(workspace, permissions, background, saved), SearchTools(workspace))
        if has_git(workspace):
            tools += tools_of(GitTool(workspace, saved))
        # Language servers run the project's code, and are shared with unconfined children.
        if not (flags.disable_lsp or context.sandbox):
            installed = environment.shared(InstalledServers)
            if await installed.serve_project(context.batch_id, workspace.environ):
                tools += tools_of(LanguageTools(workspace, permissions))
        yield Toolset(
            [*tools, *web_tools(environment)], workspace.rules.summary(), logs_actions=True
        )
