"""Children's changes as commits on a new branch, made from the user's `HEAD`."""

from collections.abc import Sequence

from attrs import evolve, frozen

from aether_orchestra._core.errors import UsageError, WorktreeError
from aether_orchestra._git.combining import Step
from aether_orchestra._git.command import Repository
from aether_orchestra._git.records import Saved
from aether_orchestra._git.trees import SUBMODULE, Scan, graft, replace_paths
from aether_orchestra._util.text import one_line


@frozen
class Branch:
    """`start` has the files of `head`, with the user's own in its `submodules`."""

    repository: Repository
    name: str
    head: str
    start: Scan
    submodules: Sequence[str]

    def left_out(self, saved: Saved) -> list[str]:
        """A child's paths that no commit of this repository should have."""
        inner = tuple(f"{each}/" for each in self.submodules)
        ignored = {path for path in saved.ignored if path not in self.start.ids}
        return [path for path in saved.paths if path in ignored or path.startswith(inner)]

    async def write(self, steps: Sequence[Step]) -> str:
        """Commit each step that changes anything. Returns the last commit, or `head`."""
        git, own = self.start.git, self.repository.git
        for part in ("name", "email"):
            if value := await own("config", "--default=", f"user.{part}"):
                roles = ("AUTHOR", "COMMITTER")
                git = git.using(**{f"GIT_{role}_{part.upper()}": value for role in roles})
        kept = [*self.submodules, *(path for step in steps for path in self.left_out(step.saved))]
        tip, last = self.head, await own("rev-parse", f"{self.head}^{{tree}}")
        for step in steps:
            tree = await replace_paths(git, step.tree, self.head, kept) if kept else step.tree
            if tree != last:
                message = _message(step.saved).encode()
                done = await git.run("commit-tree", "--no-gpg-sign", "-p", tip, tree, stdin=message)
                tip, last = done.stdout.data.decode().strip(), tree
        if tip != self.head:
            revisions = f"{tip}\n^{self.head}\n".encode()
            pack = await git.run("pack-objects", "--revs", "--stdout", "--quiet", stdin=revisions)
            await own.run("unpack-objects", "-q", stdin=pack.stdout.data)
            await own("update-ref", "-m", "aether-orchestra", f"refs/heads/{self.name}", tip, "")
        return tip


async def require_new(repository: Repository, name: object) -> None:
    """Raises `UsageError` unless a branch can be given this name."""
    git, ref = repository.git, f"refs/heads/{name}"
    plain = isinstance(name, str) and name.isprintable() and name[:1] != "-" and name != "HEAD"
    if not plain or (await git.run("check-ref-format", ref, ok=(0, 1))).exit_code:
        raise UsageError(f"{one_line(str(name), 80)!r} is not a valid name for a branch")
    if taken := await git("for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", ref):
        raise UsageError(f"the branch {taken!r} exists already; name a new one")


async def plan_branch(repository: Repository, name: str, now: Scan) -> Branch:
    git = now.git
    found = await repository.git.run("rev-parse", "-q", "--verify", "HEAD", ok=(0, 1))
    if not (head := found.stdout.data.decode().strip()):
        raise WorktreeError("a branch starts from your last commit, and there is none yet")
    entries = [each.partition("\t") for each in await git.fields("ls-tree", "-r", "-z", head)]
    ids = {path: about.split()[2] for about, _, path in entries}
    inner = [path for about, _, path in entries if about[:6] == SUBMODULE and path in now.filled]
    tree = await graft(git, head, {path: f"{now.tree}:{path}" for path in inner})
    return Branch(repository, name, head, evolve(now, tree=tree, ids=ids), inner)


def _message(saved: Saved) -> str:
    summary = (
        saved.summary.replace("\0", "").strip() or f"Changes of {saved.agent_name or 'a child'}"
    )
    subject = one_line(summary.splitlines()[0], 72)
    body = [] if subject == summary else [summary]
    return "\n\n".join([subject, *body, f"Child-Id: {saved.child_id}\n"])
