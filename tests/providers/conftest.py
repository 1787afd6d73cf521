from contextlib import aclosing

import pytest

from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.messages import Request, UserMessage
from aether_orchestra._models.portable import PortableTools
from aether_orchestra._providers.catalog import resolve
from aether_orchestra._providers.remote import RemoteModels
from aether_orchestra._settings.definitions import AgentDefinition, ModelSettings, ProviderSettings
from support.model_server import turns

NAMES = {
    "chat": "llamacpp:scripted",
    "messages": "anthropic:scripted",
    "responses": "openai:scripted",
}


class Wire:
    """Single attempts at the scripted model, for what a child's outcome does not show."""

    def __init__(self, server):
        self.server = server
        self.events = []
        self.warnings = []

    @property
    def body(self):
        return self.server.requests[-1].body

    async def ask(self, api, reply=None, *history, settings=None, effort=None, **options):
        """`api` may also be a model's name. `history` follows the first prompt."""
        if reply is not None:
            self.server.script = turns(reply)
        name = NAMES.get(api, api)
        overrides = {name.partition(":")[0]: ProviderSettings(url=self.server.url, auth="none")}
        agent = AgentDefinition(
            name="a",
            description="",
            model=name,
            source="",
            providers=overrides,
            reasoning_effort=effort,
        )
        request = Request(system="Be brief.", messages=(UserMessage("Go."), *history), **options)
        async with aclosing(RemoteModels({})) as models:
            model = models.model(resolve(agent, name, {}), settings or ModelSettings())
            model = PortableTools(model, self.warnings.append)
            return await model.respond(request, self.events.append)

    async def error(self, api, reply):
        with pytest.raises(ModelError) as caught:
            await self.ask(api, reply)
        return caught.value


@pytest.fixture
def wire(model):
    return Wire(model)


@pytest.fixture(params=NAMES)
def api(request):
    return request.param


@pytest.fixture
def model_name(api):
    return NAMES[api]
