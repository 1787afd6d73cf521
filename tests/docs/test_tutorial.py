import subprocess
import sys

import pytest

from support import tutorial
from support.manual import ROOT
from support.repository import git

RULES = """
from coupons import discounted
from shipping import shipping_cost
print(shipping_cost(5000), discounted(2000, "welcome"))
"""


def test_the_tutorial_ends_with_both_bugs_fixed_and_committed(model, tmp_path):
    def answers(folder):
        return subprocess.check_output([sys.executable, "-Bc", RULES], cwd=folder, text=True)

    shop = tutorial.follow(ROOT, tmp_path / "home", model)
    assert (answers(ROOT / "examples/tutorial"), answers(shop)) == ("499 2000\n", "0 1800\n")
    assert git(shop, "status", "--short", "--untracked-files=no") == ""


def test_shown_output_must_have_been_printed_in_that_order():
    output = "first\nchild 0123456789 done\n"
    assert tutorial.match(["f…", "child abcdef done"], output) == {"abcdef": "0123456789"}
    with pytest.raises(AssertionError, match="The tutorial shows"):
        tutorial.match(["child abcdef done", "first"], output)
