"""Taking arguments that a model wrote as another product's tool has them, if one reading fits."""

import json
from collections.abc import Mapping
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from aether_orchestra._core.messages import Json

# A field, and its other names. These are compared without case or underscores.
_SYNONYMS = {
    "file_path": "path file filename absolutepath targetfile",
    "path": "filepath file directory dir dirpath directorypath folder",
    "command": "cmd args",
    "content": "contents text filetext",
    "old_string": "oldstr oldtext old search",
    "new_string": "newstr newtext new replace",
    "offset": "startline line",
    "pattern": "query regex glob globpattern name",
    "glob": "include filepattern",
    "case_insensitive": "-i ignorecase",
    "line_numbers": "-n",
    "context_before": "-b",
    "context_after": "-a",
    "context_around": "-c context",
    "head_limit": "limit maxresults",
    "timeout": "timeoutms",
    "run_in_background": "background isbackground",
    "bash_id": "id shellid",
}


def squashed(name: str) -> str:
    return name.replace("_", "").lower()


def as_meant(given: Json, fields: Mapping[str, FieldInfo]) -> Json:
    """`given` under the fields' own names and in their shapes. A null is taken as absent."""
    given = {name: value for name, value in given.items() if value is not None}
    own = {squashed(each): name for name, f in fields.items() for each in (name, f.alias or name)}
    others = {other: name for name in fields for other in _SYNONYMS.get(name, "").split()}
    meant: Json = {}
    for key in sorted(given, key=lambda key: squashed(key) not in own):
        name = own.get(squashed(key)) or others.get(squashed(key))
        if name is None:
            meant[key] = given[key]
            continue
        alias, value = fields[name].alias or name, _shaped(given[key], fields[name].annotation)
        if meant.setdefault(alias, value) != value:  # Two values for one field are refused.
            meant[f"{key} (beside {alias})"] = value
    return meant


def _shaped(value: Any, kind: Any) -> Any:
    """JSON text stands for a list or an object, and one item for a list of it."""
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    kind = get_origin(kind) or kind
    if kind not in (list, dict) and not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return value
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value, strict=False)
        if isinstance(value, str):
            return value
    return [value] if kind is list and not isinstance(value, list) else value
