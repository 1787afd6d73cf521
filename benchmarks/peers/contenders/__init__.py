"""Each module has `open_batch(url, root, api)`, which gives a `meter.Batch`.

One that works in another process also has `cpu_seconds()`.
"""

from typing import NamedTuple


class Contender(NamedTuple):
    title: str
    package: str = ""
    imports: str = ""  # its agent, and its model for Chat Completions
    apis: tuple[str, ...] = ("chat",)  # those that its module here is written for


OURS, AGNO, FLOOR, TABLE, SERVER = "ours", "agno", "floor", "table", "server"
BOTH = "chat", "messages"
CONTENDERS = {
    OURS: Contender("Aether Orchestra", "aether-orchestra", "aether_orchestra", BOTH),
    AGNO: Contender("Agno", "agno", "agno.agent, agno.models.openai", BOTH),
    "langchain": Contender("LangChain", "langchain", "langchain.agents, langchain_openai", BOTH),
    "openai_agents": Contender("OpenAI Agents", "openai-agents", "agents"),
    "pydantic_ai": Contender("pydantic-ai", "pydantic-ai-slim", "pydantic_ai.models.openai"),
    "deepagents": Contender("deepagents", "deepagents", "deepagents, langchain_openai", BOTH),
    FLOOR: Contender("Floor"),
}
PEERS = [name for name in CONTENDERS if name not in (OURS, FLOOR)]
