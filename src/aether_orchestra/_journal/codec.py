"""Core values as the JSON that the journal stores, under the names in `keys`."""

import json
from functools import cache
from typing import TYPE_CHECKING, Any

from attrs import evolve, fields

from aether_orchestra._core.messages import Message, UserMessage
from aether_orchestra._core.outcomes import Job, Outcome, Report
from aether_orchestra._journal.keys import KEYS, TAGS
from aether_orchestra._schema import output_schema_of
from aether_orchestra._util.secrets import NO_SECRETS, Secrets

if TYPE_CHECKING:
    from cattrs import Converter

Messages = tuple[Message, ...]

_to_json = json.JSONEncoder(separators=(",", ":")).encode
_HOOKS: dict[tuple[type, str], dict[str, Any]] = {
    # A caller's class cannot be stored: its JSON Schema stands for it, and JSON for an instance.
    (Job, "output_schema"): {
        "unstruct_hook": lambda it: (
            json.loads(output_schema_of(it).text) if isinstance(it, type) else it
        ),
        "struct_hook": lambda it, _: dict(it),
    },
    (Job, "after"): {"unstruct_hook": list, "struct_hook": lambda it, _: tuple(map(str, it))},
    (Job, "each"): {"unstruct_hook": lambda it: it, "struct_hook": lambda it, _: it},
    (UserMessage, "report_request"): {
        "unstruct_hook": lambda it: "mend" if it == "repair" else it,
        "struct_hook": lambda it, _: "repair" if it == "mend" else it,
    },
}


class DamagedRecord(Exception):
    """A stored value that cannot be read. It costs only the work that needs it."""


@cache
def _converter() -> "Converter":
    from cattrs import Converter
    from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
    from cattrs.strategies import configure_tagged_union

    converter = Converter(omit_if_default=True)

    def overrides(kind: type) -> dict[str, Any]:
        # A field that `KEYS` lacks is an error here, not a key whose spelling nobody has fixed.
        keys = {each.name: KEYS[kind][each.name] for each in fields(kind)}
        return {
            name: override(rename=key, omit=key is None, **_HOOKS.get((kind, name), {}))
            for name, key in keys.items()
        }

    @converter.register_unstructure_hook_factory(KEYS.__contains__)
    def writer(kind: type) -> Any:
        return make_dict_unstructure_fn(
            kind, converter, _cattrs_omit_if_default=True, **overrides(kind)
        )

    @converter.register_structure_hook_factory(KEYS.__contains__)
    def reader(kind: type) -> Any:
        read: Any = make_dict_structure_fn(kind, converter, **overrides(kind))
        return (lambda *given: _with_data(read(*given))) if kind is Report else read

    for union in (Message, Outcome):
        configure_tagged_union(union, converter, TAGS.__getitem__, tag_name="kind")
    return converter


def _with_data(report: Report) -> Report:
    return evolve(report, data=json.loads(report.data_json)) if report.data_json else report


def dump(value: object, kind: Any = None, secrets: Secrets = NO_SECRETS) -> str:
    plain = _converter().unstructure(value, kind)
    text = _to_json(plain)
    return _to_json(secrets.hide(plain)) if secrets.in_json(text) else text


def decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise DamagedRecord(str(error)) from None


def load(text: str, kind: Any) -> Any:
    try:
        return _converter().structure(json.loads(text), kind)
    except Exception as error:  # cattrs lets through whatever a wrong shape happens to raise
        raise DamagedRecord(str(error)) from None
