import trio

from aether_orchestra._orchestra.project import load_project
from aether_orchestra._tools.toolset import ToolEnvironment


async def test_leaving_a_directory_ends_and_forgets_only_what_is_shared_there(project, nursery):
    host = ToolEnvironment(settings=load_project(project.root, None), environ={}, nursery=nursery)
    tree, ended = project.root / "tree", []

    def make(_):
        return object()

    async def serve(name, task_status):
        try:
            task_status.started()
            await trio.sleep_forever()
        finally:
            ended.append(name)

    async with host.occupy(tree):
        await host.scope(project.root).start(serve, "root")
        await host.scope(tree / "below").start(serve, "tree")
        first = host.shared_in(tree, make)
        assert host.shared_in(tree / "below", make) is first
        assert host.shared(make) is not first
    assert ended == ["tree"]
    async with host.occupy(tree):
        assert host.shared_in(tree, make) is not first
