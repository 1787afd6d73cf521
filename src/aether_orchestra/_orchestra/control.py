"""Control between processes: an owner's side and a caller's, of messages and of questions."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import trio

from aether_orchestra._core.batch_state import BatchState
from aether_orchestra._core.errors import JournalError, UsageError
from aether_orchestra._core.questions import Answer, OnQuestion, Question
from aether_orchestra._journal.requests import Requests
from aether_orchestra._util.groups import unwrapped

POLL_SECONDS = 0.2
_REPLY_SECONDS = 10
_TAKEN, _TOO_LATE = "taken", "too late"

# Gives a child a message. False if it has ended.
Steer = Callable[[BatchState, str, str], Awaitable[bool]]


async def serve_requests(requests: Requests, live: Mapping[str, BatchState], steer: Steer) -> None:
    """Do what other processes ask of this one's batches, for as long as it has any."""
    replies: dict[int, str] = {}  # so that a failing journal delivers no message twice
    while live:
        await trio.sleep(POLL_SECONDS)
        with suppress(JournalError):
            for request in await requests.pending():
                batch, child_id = live.get(request.batch_id), request.child_id
                if request.id not in replies:
                    taken = False
                    with suppress(UsageError):  # Its sender has checked the same.
                        if batch and request.kind == "cancel":
                            batch.cancel(child_id)
                        elif batch and child_id:
                            taken = await steer(batch, child_id, request.text)
                    replies[request.id] = _TAKEN if taken else _TOO_LATE
                await requests.reply(request.id, replies[request.id])
                del replies[request.id]


async def steer_elsewhere(requests: Requests, batch_id: str, child_id: str, text: str) -> bool:
    """Have another process give its child a message. False if the child or that process ended."""
    request_id = await requests.send("message", batch_id, child_id, text)()
    with trio.move_on_after(_REPLY_SECONDS):
        while (reply := await requests.reply_to(request_id, batch_id)) is None:  # noqa: ASYNC110
            await trio.sleep(POLL_SECONDS / 4)
        return reply == _TAKEN
    raise UsageError(
        f"the process that runs batch {batch_id} does not answer; it may be suspended. "
        "The message waits for it, so do not send it again"
    )


async def ask_anywhere(
    requests: Requests, here: OnQuestion | None, detached: bool, question: Question
) -> Answer | None:
    """The first answer, from this process or from a watcher. A detached batch waits for one."""
    answers: list[Answer] = []
    asking_here = here is not None

    async def ask_here() -> None:
        nonlocal asking_here
        if here and (answer := await here(question)) is not None:
            answers.append(answer)
            nursery.cancel_scope.cancel()
        asking_here = False

    async def ask_watchers() -> None:
        with trio.CancelScope(shield=True):  # so that what is asked is also withdrawn
            request_id = await requests.ask(question)
        try:
            while True:
                answer, watched = await requests.answer_to(request_id)
                if answer is not None:
                    answers.append(answer)
                    nursery.cancel_scope.cancel()
                if not (watched or detached or asking_here):
                    return
                await trio.sleep(POLL_SECONDS)
        finally:
            requests.withdraw(request_id)

    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask_here)
            with suppress(JournalError):  # A person here can still answer.
                await ask_watchers()
    return answers[0] if answers else None


async def take_questions(
    requests: Requests, batch_id: str, on_question: Callable[[], OnQuestion | None]
) -> None:
    """Answer another process's questions, until nobody can be reached here."""
    asked: dict[int, trio.CancelScope] = {}

    async def answer(request_id: int, question: Question) -> None:
        with asked[request_id]:
            given = await ask(question) if (ask := on_question()) else None
            if isinstance(given, Answer):
                await requests.reply(request_id, given)
            else:
                nursery.cancel_scope.cancel()

    with trio.CancelScope(shield=True):
        watcher = await requests.watch(batch_id)
    try:
        with unwrapped():
            async with trio.open_nursery() as nursery:
                while True:
                    questions = await requests.questions(watcher)
                    for request_id in asked.keys() - questions.keys():
                        asked[request_id].cancel()  # It was answered elsewhere, or withdrawn.
                    for request_id in sorted(questions.keys() - asked.keys()):
                        asked[request_id] = trio.CancelScope()
                        nursery.start_soon(answer, request_id, questions[request_id])
                    await trio.sleep(POLL_SECONDS)
    finally:
        requests.withdraw(watcher)
