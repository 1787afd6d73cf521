"""Shortening a result for a host's cap."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aether_orchestra import UsageError, check, fit_result, open_orchestra

KEPT = ("taskId", "agentName", "status", "childId", "reason", "usage")


def size(result):
    return len(json.dumps(result, ensure_ascii=False))


def item(index, text, data=None, count=0):
    return {
        "taskId": f"task_{index}",
        "agentName": "worker",
        "status": "error" if index % 3 == 2 else "success",
        "output": text,
        "error": None,
        "childId": f"{index:032x}",
        "reason": "done",
        "usage": {"turns": 1},
        "report": {
            "summary": text,
            "artifacts": [{"path": "src/a.py", "relation": "discovered", "note": "n"}] * count,
            "data": data,
        },
        "evidence": {"filesRead": ["src/a.py"] * count, "commands": []},
        "check": {"name": "tests", "exitCode": 1, "output": text},
        "changes": {"insertions": 3, "conflictsWith": ["c" * 32] * count},
    }


def batch(items, **more):
    return {"batchId": "b", "successCount": len(items), "errorCount": 0, **more, "results": items}


texts = st.builds(str.__mul__, st.text('a語"\n\0', max_size=3), st.sampled_from([1, 30, 3000]))
wide = st.just({f"key {i}": [i] for i in range(300)})
data = st.recursive(
    st.none() | st.integers() | texts | wide,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)
parts = st.tuples(texts, data, st.sampled_from([0, 1, 200]))


@settings(max_examples=60)
@given(st.lists(parts, max_size=8), st.lists(texts, max_size=2), st.integers(4000, 30_000))
def test_pages_fit_and_hold_every_item_once_in_its_place(parts, warnings, cap):
    full = batch([item(i, *each) for i, each in enumerate(parts)], warnings=warnings)
    before, seen, offset = copy.deepcopy(full), [], 0
    while offset is not None:
        page = fit_result(full, cap, offset=offset)
        assert size(page) <= cap
        assert (page["batchId"], page["successCount"]) == ("b", len(parts))
        assert page["results"] or not parts
        seen += page["results"]
        offset = page.get("nextOffset")
        assert offset in (None, len(seen))
    for short, whole in zip(seen, full["results"], strict=True):
        assert [short[key] for key in KEPT] == [whole[key] for key in KEPT]
        assert short.get("truncated", False) == (short != whole)
        assert whole["report"]["summary"].startswith(short["report"]["summary"].removesuffix("…"))
        assert short["report"].keys() == whole["report"].keys()
        assert all(each in whole["report"]["artifacts"] for each in short["report"]["artifacts"])
        assert (short["check"]["exitCode"], short["changes"]["insertions"]) == (1, 3)
    assert full == before == fit_result(full, 0) == fit_result(full, size(full))


def test_only_long_items_are_cut_and_the_room_is_used():
    full = batch([item(0, "s" * 500), item(1, "x" * 100_000)])
    result = fit_result(full, 45_000)
    assert result["results"][0] == full["results"][0]
    assert result["results"][1]["truncated"]
    assert 44_900 < size(result) <= 45_000


def test_fields_are_cut_before_any_item_goes():
    result = fit_result(batch([item(i, "x" * 1000) for i in range(80)]), 45_000)
    assert (len(result["results"]), "nextOffset" in result) == (80, False)


def test_the_work_depends_on_the_cap_and_not_on_the_batch():
    def measured(count):
        sizes = []
        full = batch([item(i, "x" * 5000, count=20) for i in range(count)])
        page = fit_result(full, 45_000, size=lambda r: sizes.append(size(r)) or sizes[-1])
        assert page["nextOffset"] == len(page["results"]) > 10
        return sum(sizes)

    assert measured(10_000) < 1.01 * measured(1_000) < 50 * 45_000


def test_paging_ends_under_a_cap_that_nothing_fits():
    full = batch([item(i, "x" * 1000) for i in range(2)])
    assert [fit_result(full, 1, offset=i).get("nextOffset") for i in range(2)] == [1, None]
    assert fit_result(full, 1, offset=5)["results"] == []
    with pytest.raises(UsageError, match="negative"):
        fit_result(full, 1000, offset=-1)


@pytest.mark.parametrize(("given", "cap"), [(None, 45_000), (0, 0), (9000.0, 9000)])
async def test_the_cap_comes_from_orchestra_json(project, given, cap):
    project.orchestra_json(maxResultChars=given)
    async with open_orchestra(project.root) as orchestra:
        assert (orchestra.max_result_chars, orchestra.problems) == (cap, ())


@pytest.mark.parametrize("given", [-1, "big", 1.5])
def test_a_malformed_cap_is_named(project, given):
    project.orchestra_json(maxResultChars=given)
    [problem] = check(project.root)
    assert problem.severity == "error"
    assert "$.maxResultChars" in problem.message
