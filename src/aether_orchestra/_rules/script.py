"""Splitting a bash script into the simple commands that it shows. Nothing is run or expanded."""

import re
from itertools import count

from attrs import define, field, frozen

_BLANK = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
_REDIRECT = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-|<<|<>|<&|>&|>>|>\||&>>|&>|<|>)(?!\()")
_SEPARATOR = re.compile(r";;&?|;&|[;&|\n]")
_PLAIN = re.compile(r"[^ \t\n;&|()<>'\"\\$`]+")
_ANSI_C = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_KEYWORDS = frozenset(
    {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!", "coproc"}
)


class UnreadableScript(Exception):
    """The message says what is wrong with it."""


@frozen
class Word:
    """`value` has lost its quotes. Variables and substitutions stay as they were written."""

    written: str
    value: str


@define
class Command:
    """`scope` names the subshells that it is in, outermost first."""

    scope: tuple[int, ...]
    words: list[Word] = field(factory=list)
    redirects: list[tuple[str, Word]] = field(factory=list)


def commands_in(script: str) -> list[Command]:
    """In the order in which they start, those in substitutions and here-documents included."""
    scanner = _Scanner(script, [], count(), ())
    try:
        scanner.commands(nested=False)
    except RecursionError:
        raise UnreadableScript("it is nested too deeply") from None
    return scanner.found


@define
class _Scanner:
    text: str
    found: list[Command]
    scopes: "count[int]"
    scope: tuple[int, ...]
    at: int = 0
    documents: list[tuple[Word, bool]] = field(factory=list)  # delimiters; whether tabs may lead
    not_arithmetic: set[int] = field(factory=set)

    def take(self, token: str | re.Pattern[str]) -> re.Match[str] | None:
        pattern = re.compile(re.escape(token)) if isinstance(token, str) else token
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match

    def next_character(self, closing: str) -> str:
        if self.at >= len(self.text):
            raise UnreadableScript(f"a closing {closing} is missing")
        self.at += 1
        return self.text[self.at - 1]

    def commands(self, *, nested: bool) -> None:
        """Up to the end, or if `nested`, up to the bracket that closes a subshell."""
        outer = self.scope
        self.scope = (*outer, next(self.scopes))
        command, cases, in_pattern = Command(self.scope), 0, False

        def end() -> None:
            nonlocal command
            is_header = command.words and command.words[0].written in ("for", "select")
            if (command.words or command.redirects) and not is_header:
                self.found.append(command)
            command = Command(self.scope)

        while self.at < len(self.text):
            if self.take(_BLANK):
                continue
            if redirect := self.take(_REDIRECT):
                self.redirect(redirect[1], command)
            elif separator := self.take(_SEPARATOR):
                end()
                in_pattern |= cases > 0 and len(separator[0]) > 1
                if separator[0] == "\n":
                    self.here_documents()
            elif in_pattern and (bracket := self.take("(") or self.take(")")):
                in_pattern = bracket[0] == "("
            elif self.take(")"):
                if not nested:
                    raise UnreadableScript("a ) closes nothing")
                break
            elif self.text[self.at] == "(":
                if self.take(re.compile(r"\(\s*\)")):  # after a function's name, or `list=`
                    command.words[-1:] = []
                end()
                if not self.arithmetic() and self.take("("):
                    self.commands(nested=True)
            else:
                word, before = self.word(), [each.written for each in command.words]
                if word.written == "esac" and cases and not before:
                    cases, in_pattern = cases - 1, False
                elif word.written == "in" and before[:1] == ["case"]:
                    cases, in_pattern, command.words = cases + 1, True, []
                elif _is_syntax(word.written, before):
                    command.words = []
                elif not in_pattern:
                    command.words.append(word)
        else:
            if nested:
                raise UnreadableScript("a closing ) is missing")
        end()
        self.scope = outer

    def redirect(self, operator: str, command: Command) -> None:
        self.take(_BLANK)
        target = self.word()
        if operator in ("<<", "<<-"):
            self.documents.append((target, operator == "<<-"))
        elif operator != "<<<" and not (operator[-1] == "&" and re.match(r"\d*-?$", target.value)):
            command.redirects.append((operator, target))

    def here_documents(self) -> None:
        documents, self.documents = self.documents, []
        for delimiter, indented in documents:
            tabs = r"\t*" if indented else ""
            last_line = re.compile(rf"^{tabs}{re.escape(delimiter.value)}(?:\n|(?=\))|\Z)|\Z", re.M)
            closing = last_line.search(self.text, self.at)
            assert closing is not None
            body, self.at = self.text[self.at : closing.start()], closing.end()
            if delimiter.written == delimiter.value:
                inner = _Scanner(body, self.found, self.scopes, self.scope)
                while inner.at < len(body):
                    if not (inner.take(re.compile(r"[^\\$`]+|\\.", re.S)) or inner.expansion()):
                        inner.at += 1

    def word(self) -> Word:
        start, value = self.at, []
        while self.at < len(self.text):
            if plain := self.take(_PLAIN):
                value.append(plain[0])
            elif self.take("\\"):
                value.append(self.text[self.at : self.at + 1].replace("\n", ""))
                self.at += 1
            elif (quoted := self.quoted()) is not None:
                value.append(quoted)
            elif opening := self.take("<(") or self.take(">("):
                self.commands(nested=True)
                value.append(self.text[opening.start() : self.at])
            elif part := self.expansion():
                value.append(part)
            elif self.take("$"):
                value.append("$")
            else:
                break
        if self.at == start:
            raise UnreadableScript("a redirection has no target")
        return Word(self.text[start : self.at].replace("\\\n", ""), "".join(value))

    def quoted(self) -> str | None:
        """What is inside the quotes that start here, if any do."""
        if ansi := self.take(_ANSI_C):
            return re.sub(r"\\(x[\da-fA-F]{1,2}|[0-7]{1,3}|.)", _unescaped, ansi[1])
        value = []
        if self.take("'"):
            while (character := self.next_character("'")) != "'":
                value.append(character)
        elif self.take('"') or self.take('$"'):
            while not self.take('"'):
                if escape := self.take(re.compile(r'\\([$`"\\\n])')):
                    value.append(escape[1].replace("\n", ""))
                else:
                    value.append(self.expansion() or self.next_character('"'))
        else:
            return None
        return "".join(value)

    def expansion(self) -> str:
        """The substitution that starts here, as it is written, or nothing."""
        start = self.at
        if self.take("`"):
            self.at = start
            if not (ticks := self.take(_BACKTICKS)):
                raise UnreadableScript("a closing ` is missing")
            script = re.sub(r"\\([$`\\])", r"\1", ticks[1])
            _Scanner(script, self.found, self.scopes, self.scope).commands(nested=False)
        elif self.take("${"):
            self.up_to("}")
        elif self.take("$["):
            self.up_to("]")
        elif self.take(re.compile(r"\$(?=\()")) and not self.arithmetic():
            self.at += 1
            self.commands(nested=True)
        return self.text[start : self.at]

    def arithmetic(self) -> bool:
        """Pass over `((…))`, in which `<<` begins no document. `((a); b)` is two subshells."""
        start, known = self.at, len(self.found)
        if start not in self.not_arithmetic and self.take("(("):
            self.up_to(")")
            if self.take(")"):
                return True
            self.not_arithmetic.add(start)
        self.at = start
        del self.found[known:]
        return False

    def up_to(self, closing: str) -> None:
        while not self.take(closing):
            if closing == ")" and self.take("("):
                self.up_to(")")
            elif self.take("\\") or not (self.quoted() is not None or self.expansion()):
                self.next_character(closing)


def _is_syntax(word: str, before: list[str]) -> bool:
    """Whether the command begins only after this word."""
    if before == ["function"] or (word == "do" and before[:-1] == ["for"]):
        return True
    return word in _KEYWORDS and before in ([], ["time"])


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "01234567" or (code[0] == "x" and code[1:]):
        return chr(int(code[1:], 16) if code[0] == "x" else int(code, 8))
    return {"n": "\n", "t": "\t"}.get(code, code)
