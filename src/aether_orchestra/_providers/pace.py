"""How fast to send to an endpoint, decided from what it answered. Time is an argument here."""

import math

from attrs import evolve, frozen

_MOST_ROUNDS = 10
_MOST_SECONDS = 600
_FIRST_PAUSE = 0.15
_LONGEST_PAUSE = 20.0
_LEAST_PAUSE = 0.02
_CAUTIOUS_GROWTH = 0.25


@frozen
class Ticket:
    """When a request left: in which round, and as one of how many in flight."""

    round: int
    level: int


@frozen
class Pace:
    """A window of requests in flight, and a pause. A round ends with its first rejection.

    Each rejection takes one from the window, so a burst leaves it at what the endpoint admitted
    (`settled`). It grows slowly just above that, and doubles once it is clear of it. Every try
    at the same wall pauses everyone, so after each the window is held for more answers.
    """

    window: float = math.inf
    resume_at: float = -math.inf
    round: int = 0
    settled: int = 0
    walls: int = 0
    hold: int = 0

    def admits(self, in_flight: int, now: float) -> bool:
        return now >= self.resume_at and in_flight + 1 <= self.window

    def accepted(self, ticket: Ticket) -> "Pace":
        if ticket.round != self.round or self.window == math.inf:
            return self
        if self.hold:
            return evolve(self, hold=self.hold - 1)
        growth = _CAUTIOUS_GROWTH if self._near_wall(self.window) else 1
        return evolve(self, window=self.window + growth)

    def rejected(self, ticket: Ticket, in_flight: int, resume_at: float) -> "Pace":
        """`in_flight` includes the rejected request."""
        pace = self
        if ticket.round == self.round:
            level = int(min(self.window, max(ticket.level, in_flight)))
            walls = min(self.walls + 1, 2) if self.settled < level and self._near_wall(level) else 0
            hold = level * 4**walls if walls else 0
            pace = evolve(self, window=level, round=self.round + 1, walls=walls, hold=hold)
        settled = int(pace.window) - 1
        resume_at = max(self.resume_at, resume_at)
        return evolve(pace, window=max(settled, 1), settled=settled, resume_at=resume_at)

    def _near_wall(self, window: float) -> bool:
        # An endpoint that admitted nothing has shown no wall, only a bad moment.
        return self.settled > 0 and window <= self.settled * 1.25 + 2


@frozen
class ThrottledPeriod:
    """The rounds of rejections since a model last answered anyone."""

    since: float
    rounds: int = 0

    def pause(self, asked: float | None) -> float:
        """The pauses outlast a minute's rate limit, unless the provider names very short ones."""
        if asked is not None:
            # A wait that keeps proving too short is only the provider's guess.
            grown = min(asked * 1.5 ** (self.rounds - 1), _LONGEST_PAUSE)
            return max(asked, grown, _LEAST_PAUSE * self.rounds)
        return min(_FIRST_PAUSE * 2.0 ** (self.rounds - 1), _LONGEST_PAUSE) * 1.05

    def hopeless(self, now: float) -> bool:
        return self.rounds >= _MOST_ROUNDS or (self.rounds > 2 and now - self.since > _MOST_SECONDS)
