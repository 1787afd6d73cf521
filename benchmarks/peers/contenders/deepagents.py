"""deepagents, with its default middleware and its own `read_file`."""

from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend

from benchmarks.peers.contenders.langchain import open_graph
from benchmarks.peers.workload import SYSTEM


def open_batch(url, root, api):
    backend = FilesystemBackend(root, virtual_mode=False)  # The model names a real path.

    def create(model):
        return create_deep_agent(model, system_prompt=SYSTEM, backend=backend)

    return open_graph(url, api, create)
