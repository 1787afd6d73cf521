"""What a `local:` name means, and which file of several is run."""

import pytest

from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers.local import diagnose
from aether_orchestra._providers.local.source import HubModel, locate, pick_gguf

SPLIT = ["big/m-Q6_K-00001-of-00002.gguf", "big/m-Q6_K-00002-of-00002.gguf"]
FILES = ["README.md", "m-Q8_0.gguf", "m-Q4_K_M.gguf", "mmproj-Q4_K_M.gguf", *SPLIT]


def test_a_name_is_a_path_if_it_exists_and_else_a_repository(tmp_path):
    assert locate("org/repo:a/b.gguf", tmp_path) == HubModel("org/repo", "a/b.gguf")
    assert locate("org/repo", tmp_path) == HubModel("org/repo")
    (tmp_path / "org/repo").mkdir(parents=True)
    assert locate("org/repo", tmp_path) == tmp_path / "org/repo"


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("", "no model is named"),
        ("models/gone.gguf", "does not exist"),
        ("./org/repo", "does not exist"),
        ("smollm", "write local:ORG/REPO"),
        ("weights.bin", "is not a GGUF file"),
        pytest.param("x" * 5000, "local:xxx", id="too long"),
    ],
)
def test_a_bad_name_is_explained(tmp_path, name, why):
    (tmp_path / "weights.bin").write_bytes(b"PK")
    assert why in diagnose(name, tmp_path)


@pytest.mark.parametrize(
    ("files", "wanted", "picked"),
    [
        (FILES, None, ["m-Q4_K_M.gguf"]),
        (FILES, "m-Q8_0.gguf", ["m-Q8_0.gguf"]),
        (FILES, "q8_0", ["m-Q8_0.gguf"]),
        (FILES, SPLIT[1], SPLIT),
        (["odd.gguf", "mmproj.gguf"], None, ["odd.gguf"]),
        (["model.safetensors"], None, []),
    ],
)
def test_one_model_is_picked_with_all_its_parts(files, wanted, picked):
    assert pick_gguf(files, wanted) == picked


@pytest.mark.parametrize("wanted", [None, "c.gguf"])
def test_an_unclear_choice_lists_the_files(wanted):
    with pytest.raises(SetupError, match=r"name one of: a-Q4_0\.gguf, b-Q4_0\.gguf"):
        pick_gguf(["a-Q4_0.gguf", "b-Q4_0.gguf"], wanted)
