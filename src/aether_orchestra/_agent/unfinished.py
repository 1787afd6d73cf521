"""Telling whether a turn that made no call and gave no report was meant to be the last."""

import re

_MARKUP = re.compile(
    r"<\W{0,2}(?:\w+:)?(?:tool.?(?:calls?|use|code)|function(?:_calls?)?[=>]|invoke |python_tag)"
    r"|\[TOOL_(?:CALLS|REQUEST)\]|```tool_(?:code|call)|\bto=functions\.|^Action Input:"
    r'|"(?:name|tool|tool_name|function)"\s*:\s*"[\w.-]+"\s*,\s*"(?:arg\w*s|param\w*s|input)"\s*:'
    r"|^[\W_]{0,8}(?:functions\.)?[a-z][\w-]{0,60}__[a-z]\w{0,60}\s?[({]|<[a-z]\w{0,60}__\w+[ >]",
    re.IGNORECASE | re.MULTILINE,
)
_INTENT = re.compile(
    r"\b(?:let me(?! know)|let['\u2019]s|let us|i(?:['\u2019]ll| will| shall| need to| must)"
    r"|i(?:['\u2019]m| am) (?:now|going to|about to)|we(?:['\u2019]ll| will) now"
    r"|(?:my|the) next step is|proceeding (?:to|with)|one moment|please wait"
    r"|je vais|voy a|ich werde|werde ich|vou)\b(?! (?:not|never|leave|be (?:glad|happy))\b)"
    r"|^(?:now|next),? \w+ing\b|^next step:|让我|我将|我来|接下来|これから|сейчас я|теперь я",
    re.IGNORECASE,
)
# "Reading the parser.", but not "Reading happens in the parser."
_UNDER_WAY = re.compile(
    r"(?:(?:ok(?:ay)?|now|first|next),? )?(?:read|check|look|search|runn|start|open|fix|writ|edit"
    r"|updat|creat|examin|apply|inspect|investigat|implement|work)ing (?!.*\b(?:is|are|was|were"
    r"|has|have|had|does|did|can|shows|gives|fails|passes|happens|takes|works|found|\w+ed)\b).*",
    re.IGNORECASE,
)
# A whole text that is a call's arguments.
_BARE_CALL = re.compile(
    r'\{\s*"(?:command|cmd|filePath|file_path)"\s*:.*\}|<(bash|shell|execute\w*)>.*</\1>', re.DOTALL
)
_QUOTED = re.compile(r'"[^"\n]*"|`[^`\n]*`|\u201c[^\u201d\n]*\u201d')
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=。)|\n+")
_LAST_CHARS = 400
_LOWERED = re.compile(
    r'"outcome"\s*:\s*"(?!(?:done|success\w*|succeeded|completed?|finished|ok)\b)\w'
    r"|\A(?:(?:i['\u2019]m |i am )?sorry|unfortunately)?\W*(?:but )?i"
    r"(?: (?:could|can|did) ?n[o'\u2019]?t| can['\u2019]t| failed to"
    r"|(?: was| am|['\u2019]m) (?:unable|not able) to)"
    r" (?:complete|finish|do (?:that|this|it|the)|proceed|continue|fix|make the)\b",
    re.IGNORECASE,
)


def is_call(text: str) -> bool:
    """Whether it holds a tool call in one of the notations that models are trained on."""
    return bool(_MARKUP.search(text) or _BARE_CALL.fullmatch(text.strip()))


def is_announcement(text: str) -> bool:
    """Whether it ends by saying what comes next."""
    if text.lstrip().startswith("{"):
        return False
    ending = text[-_LAST_CHARS:].strip().rstrip("*_")
    if ending.endswith((":", "\uff1a", "...", "…")):
        return True
    sentences = [each for each in _SENTENCE_END.split(_QUOTED.sub("_", ending)) if each]
    if len(text) <= _LAST_CHARS and sentences and _UNDER_WAY.fullmatch(sentences[-1]):
        return True
    # In a short text, what follows the announcement is its reason or its plan.
    return any(map(_INTENT.search, sentences if len(text) <= _LAST_CHARS else sentences[-1:]))


def admits_failure(text: str) -> bool:
    """Whether prose, or a report that is not valid, says that the work is not done."""
    return bool(_LOWERED.search(text))
