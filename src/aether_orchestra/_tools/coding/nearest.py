"""After a miss: the text or the name that was probably meant, and how it differs."""

import heapq
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches
from itertools import takewhile
from operator import eq

_MAX_LINES = 200_000
_MAX_LINE_CHARS = 400
_CANDIDATES = 20
_LINES_SHOWN = 12
_ALIKE = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2012\u2013\u2014\u2212"
    "\u0430\u0435\u043e\u0440\u0441\u0445\u0443\u0456\u03bf",  # Cyrillic and Greek
    "''\"\"------aeopcxyio",
    "\u200b\u200c\u200d\u2060\ufeff\u00ad",
)
_WORDS = {"\t": "a tab", " ": "a space", "\r": "a carriage return"}


def folded(text: str) -> str:
    """One spelling for texts that look alike."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_ALIKE).split())


def difference(actual: str, given: str, name: str) -> str:
    """Where two lines first differ, to follow "has"."""
    head = sum(1 for _ in takewhile(bool, map(eq, actual, given)))
    if not actual[:head].strip() and actual.strip() == given.strip():
        indents = [_spelt(each[: len(each) - len(each.lstrip())]) for each in (actual, given)]
        if indents[0] != indents[1]:
            return f"{indents[0]} at the start, where {name} has {indents[1]}"
    one, other = actual[head : head + _MAX_LINE_CHARS], given[head : head + _MAX_LINE_CHARS]
    blocks = SequenceMatcher(None, one, other, autojunk=False).get_matching_blocks()
    same = next(b for b in blocks if b.size > 2 or b.a + b.size == len(one) or b.size == 0)
    place = (
        f'after "{actual[max(head - 20, 0) : head]}"' if actual[:head].strip() else "at the start"
    )
    return f"{_spelt(one[: same.a])} {place}, where {name} has {_spelt(other[: same.b])}"


def _spelt(text: str) -> str:
    if not text:
        return "nothing"
    if len(set(text)) == 1 and (word := _WORDS.get(text[0])):
        return word if len(text) == 1 else f"{len(text)} {word[2:]}s"
    odd = dict.fromkeys(c for c in text[:40] if not (c.isascii() and c.isprintable()))
    names = [_WORDS.get(c) or f"U+{ord(c):04X} {unicodedata.name(c, '')}".strip() for c in odd]
    return f'"{text[:40]}"' + (f" ({', '.join(names[:3])})" if names else "")


def nearest_text(text: str, old: str) -> str | None:
    """The lines of `text` that are most like `old`, and their first difference."""
    lines, wanted = text.split("\n", _MAX_LINES)[:_MAX_LINES], old.strip("\n").split("\n")
    if (start := _best_start(lines, wanted)) is None:
        return None
    for at, (line, part) in enumerate(zip(lines[start:], wanted, strict=False)):
        # The text may begin and end in the middle of a line.
        opens, closes = at == 0 and old[0] != "\n", at == len(wanted) - 1 and old[-1] != "\n"
        if not re.search(f"{'' if opens else '^'}{re.escape(part)}{'' if closes else '$'}", line):
            break
    else:
        return f"The nearest text is at line {start + 1}; the line breaks around it differ."
    first = start + max(at - _LINES_SHOWN // 2, 0)
    shown = enumerate(lines[first : start + len(wanted) + 1][:_LINES_SHOWN], first + 1)
    page = "\n".join(f"{number}\t{each[:_MAX_LINE_CHARS]}" for number, each in shown)
    if opens and part[:1].strip():
        line = line[_alignment(line, part) :]
    how = difference(line, part, "oldString")
    return f"The nearest text is:\n{page}\nLine {start + at + 1} has {how}."


def _best_start(lines: list[str], wanted: list[str]) -> int | None:
    plain = [folded(line) for line in lines]
    places: dict[str, list[int]] = {}
    for at, part in enumerate(map(folded, wanted)):
        places.setdefault(part, []).append(at)
    votes: Counter[int] = Counter()
    for number, line in enumerate(plain):
        for at in places.get(line, ())[:_CANDIDATES]:
            if at <= number and len(line) > 3:
                votes[number - at] += len(line)
    if votes:
        # If a line is missing or added, the difference is best found from the first line on.
        start, first = votes.most_common(1)[0][0], folded(wanted[0])
        near = range(max(start - _LINES_SHOWN, 0), min(start + _LINES_SHOWN, len(lines)))
        starts = (number for number in near if plain[number] == first)
        return min(starts, key=lambda number: abs(number - start), default=start)
    # No line is there whole, so look for the words of the longest.
    longest = max(places, key=len)
    part, at = longest[:_MAX_LINE_CHARS], places[longest][0]
    words = sorted(set(re.findall(r"\w+", part)), key=lambda word: (-len(word), word))[:8]

    def shared_words(number: int) -> int:
        return sum(len(word) for word in (part, *words) if word in plain[number])

    def likeness(number: int) -> float:
        near = plain[number][_alignment(plain[number], part) :][: 2 * len(part)]
        blocks = SequenceMatcher(None, near, part, autojunk=False).get_matching_blocks()
        return sum(block.size for block in blocks if block.size > 1) / max(len(part), 1)

    candidates = heapq.nlargest(_CANDIDATES, range(at, len(lines)), key=shared_words)
    best = max(candidates, key=likeness, default=None)
    return None if best is None or likeness(best) < 0.6 else best - at


def _alignment(line: str, part: str) -> int:
    """Where in a line a text that is nearly a part of it would start."""
    for word in sorted(re.finditer(r"\w+", part[:_MAX_LINE_CHARS]), key=lambda w: -len(w[0])):
        if (found := line.find(word[0])) >= 0:
            guess = max(found - word.start(), 0)
            near = line.find(part[:2], max(guess - 10, 0), found + 2)
            return guess if near < 0 else near
    return 0


def nearest_names(given: str, names: Iterable[str]) -> list[str]:
    """The paths most like `given`: look-alikes, else that name elsewhere, else near spellings."""
    wanted, plain = folded(given), {name: folded(name) for name in names}
    if alike := [name for name in plain if plain[name] == wanted]:
        return alike
    folder, _, base = wanted.rpartition("/")
    found = [name for name in plain if plain[name].rpartition("/")[2] == base]
    if not found:
        parts = {name: plain[name].rpartition("/") for name in plain}
        beside = {each[2] for each in parts.values() if each[0] == folder}
        close = get_close_matches(base, beside, 3, 0.7)
        close += [each for each in beside if each.rpartition(".")[0] == base.rsplit(".", 1)[0]]
        if close:
            found = [n for n, each in parts.items() if each[0] == folder and each[2] in close]
        else:
            close = get_close_matches(base, {each[2] for each in parts.values()}, 3, 0.85)
            found = [name for name, each in parts.items() if each[2] in close]
    return sorted(found[:200], key=lambda n: -SequenceMatcher(None, plain[n], wanted).ratio())
