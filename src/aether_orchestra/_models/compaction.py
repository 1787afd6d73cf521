"""Keeping a long history within the model's context window.

The transcript is never changed. The model is shown a view of it: the task word for word, a
summary, the skills that it has loaded, and the latest turns. Between compactions the view only
grows, as signatures need.
"""

from attrs import define, evolve, field, frozen

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import LimitReached, ModelError
from aether_orchestra._core.events import Emit, Event, Notice, TextDelta
from aether_orchestra._core.messages import Message, Request, Response, ToolMessage, UserMessage
from aether_orchestra._core.protocols import Model
from aether_orchestra._models.budget import SummaryRequest
from aether_orchestra._models.shortening import (
    clip,
    clip_results,
    loaded_skills,
    log,
    split,
    unsigned,
)
from aether_orchestra._models.sizes import TokenEstimator, preamble_size, size

_FULL = 0.8
_BYTES_PER_TOKEN = 3.5
_ATTEMPTS = 6
_SUMMARY_ATTEMPTS = 4
_SUMMARY_TOKENS = range(256, 4096)
_SUMMARY_SYSTEM = "You summarize an agent's work so far, so that it can go on from the summary."
_SUMMARY_REQUEST = """\
Do not do the task above, and write no report. This is a log of the work on it so far:

{log}

Write a summary of this log in plain text, in at most {words} words. The agent will see it in \
place of the log. Keep what was done and found, files changed, decisions, later instructions, \
and what is left to do. Give paths, names and numbers exactly."""
_SUMMARY_LEAD = "Your earlier turns no longer fit the context window. This is their summary:\n\n"
_SKILLS_LEAD = "\n\nThe skills that you loaded still apply:\n\n"
# Providers insist on signed reasoning for calls made since the last user message.
_CARRY_ON = UserMessage("Carry on with the task.")


@frozen
class CompactedHistory:
    """What stands for a transcript's first `covers` messages, the task apart."""

    summary: str = ""
    kept: tuple[Message, ...] = ()
    covers: int = 1
    skills: str = ""

    def turns(self, request: Request) -> tuple[Message, ...]:
        return self.kept + request.messages[self.covers :]

    def of(self, request: Request) -> Request:
        if self.covers == 1 and not (self.summary or self.kept):
            return request
        skills = self.skills and _SKILLS_LEAD + self.skills
        summary = (UserMessage(_SUMMARY_LEAD + self.summary + skills),) if self.summary else ()
        return evolve(request, messages=request.messages[:1] + summary + self.turns(request))


@define
class CompactionState:
    """A child's view. Its models share it, so that a fallback starts where the last one stopped."""

    view: CompactedHistory = CompactedHistory()
    estimator: TokenEstimator = field(factory=TokenEstimator)


@frozen
class Compacting:
    """Shortens the history when it nears `window` tokens, and when the provider says it must."""

    model: Model
    context: ChildContext
    window: int | None
    state: CompactionState

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        before = self.state.view
        try:
            if room := self._room_if_full(request):
                await self._compact(request, room, emit)
            return await self._fit(request, emit)
        except LimitReached:
            # What is kept back for the last report was reckoned for the earlier view.
            self.state.view = before
            raise

    def _room_if_full(self, request: Request) -> int | None:
        """The bytes that the history may take, if it is time to compact."""
        if self.window is None:
            return None
        shown = self.state.view.of(request)
        counted, rest = self.state.estimator.split(shown)
        tokens = counted + rest / _BYTES_PER_TOKEN
        # A last turn has no later ones to leave room for.
        if tokens <= self.window * (_FULL if request.may_call_tools else 1):
            return None
        history = size(shown.messages[1:])
        fixed = preamble_size(shown) + size(shown.messages[:1])
        room = int((fixed + history) * self.window * _FULL / tokens) - fixed
        # When the task and tools fill the window, compacting at every turn would gain nothing.
        return room if room > fixed / 10 else None

    async def _fit(self, request: Request, emit: Emit) -> Response:
        rejected: list[Request] = []
        while (shown := self.state.view.of(request)) not in rejected:
            try:
                response = await self.model.respond(shown, emit)
            except ModelError as error:
                if error.fault != "overflow":
                    raise
                overflow = error
            except LimitReached:
                if request.may_call_tools or not rejected:
                    raise
                # A last report that had to be shortened can be shortened to fit its budget too.
            else:
                self.state.estimator.learn(shown, response.tokens)
                return response
            rejected.append(shown)
            if len(rejected) == _ATTEMPTS or len(shown.messages) == 1:
                break
            await self._compact(request, size(shown.messages[1:]) // len(rejected), emit)
        raise ModelError(f"{overflow} ({_advice(request)})", "overflow")

    async def _compact(self, request: Request, room: int, emit: Emit) -> None:
        """Bring the history down to about half of `room`."""
        emit(Notice("compacting the history to fit the context window"))
        view = self.state.view
        signed = view.turns(request)
        turns = unsigned(signed)
        start = split(turns, room // 4)
        summary, kept = view.summary, clip_results(turns[start:], room // 3)
        whole = len(kept) if kept == turns[start:] else 0
        self.context.transcript.note_shortened(len(request.messages) - whole)
        if start:
            summary = await self._summarize(request, summary, turns[:start], room, emit)
        if signed[start:] != turns[start:] and isinstance(kept[-1], ToolMessage):
            kept += (_CARRY_ON,)
        skills = loaded_skills(request.messages, kept, room // 3)
        covers = len(request.messages)
        self.state.view = CompactedHistory(clip(summary, room // 4), kept, covers, skills)

    async def _summarize(
        self, request: Request, earlier: str, turns: tuple[Message, ...], room: int, emit: Emit
    ) -> str:
        def quietly(event: Event) -> None:
            if not isinstance(event, TextDelta):
                emit(event)

        tokens = min(max(room // 16, _SUMMARY_TOKENS.start), _SUMMARY_TOKENS.stop)
        sent = set()
        # A last turn has neither the time nor the budget for a request before it.
        for attempt in range(_SUMMARY_ATTEMPTS if request.may_call_tools else 0):
            text = log(earlier, turns, room * 3 // 4 // 3**attempt)
            if text in sent:
                break
            sent.add(text)
            asked = UserMessage(_SUMMARY_REQUEST.format(log=text, words=tokens // 2))
            aside = SummaryRequest(
                system=_SUMMARY_SYSTEM,
                messages=(request.messages[0], asked),
                max_output_tokens=tokens,
            )
            try:
                summary = (await self.model.respond(aside, quietly)).message.text.strip()
            except LimitReached:
                break
            except ModelError as error:
                if error.fault == "overflow":
                    continue
                # These may concern the summary alone. If not, the turn itself fails next.
                if error.fault not in ("empty", "refused", "fatal"):
                    raise
                break
            if summary:
                return summary
            break
        self.context.warn("Earlier turns were cut to excerpts to fit the context window.")
        return log(earlier, turns, room // 4)


def _advice(request: Request) -> str:
    if len(request.messages) == 1:
        return "the prompt and tools alone are too large; shorten them or use a larger model"
    return "compacting the history did not make it fit; use a larger model or a shorter prompt"
