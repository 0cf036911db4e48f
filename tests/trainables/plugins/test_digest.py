"""A plug-in's digest follows its code, and nothing else."""

import ast
import random

import pytest
from support import ROOT, run, tiny_study

from study import plan_study
from trainables.plugins.digest import code_digest

CODE = """
def loss(x, eps=0.1, *, names=("a", None)):
    if x > 1:
        x = x * 2
    print(f"{x:>{eps}} and {names!r}", "# text")
    return (x - eps) * 3
"""
RESTYLED = '''
"""A module."""
# -*- a comment -*-


def loss(
\tx, eps = 1e-1, *, names = (u'a', None,),
):  # type: ignore
\t"""Says what it does."""
\tif (x > 0x1): x = x \\
\t\t* 2

\tprint(f'{x:>{eps}} a' 'nd ' f"{names!r}", """# text"""); return ((x-eps)*3)
'''


def digest(text, **modules):
    return code_digest({name: each.encode() for name, each in ({"": text} | modules).items()})


def test_comments_docstrings_and_layout_do_not_count():
    assert digest(RESTYLED) == digest(CODE) == digest(CODE.replace("\n", "\r\n"))
    assert digest("", helper=RESTYLED) == digest('"""Empty."""', helper=CODE)


def test_every_python_gives_this_digest():
    """Stored keys hold it. It was the same on 3.11, 3.12, 3.13 and 3.14."""
    assert digest(CODE, helper="class A(B):\n    x = f'{y = :}' f'' 'z'") == "26db1415b4b182bd"


def test_each_edit_of_the_code_gives_another_digest():
    edits = [
        ("0.1", "0.2"),
        ("> 1", "> 1.0"),
        ("> 1", "> True"),
        ("> 1", "> '1'"),
        ("> 1", ">= 1"),
        ("None", "0"),
        ("None", "''"),
        ("*, ", ""),
        ("(x - eps) * 3", "x - eps * 3"),
        ("x - eps", "eps - x"),
        ("    print", "        print"),
        ("# text", "# Text"),
        (" and ", "  and "),
        ("!r", ""),
        (":>", ":<"),
        ("loss", "gain"),
    ]
    digests = {digest(CODE.replace(*edit)) for edit in edits}
    digests |= {digest(CODE), digest(CODE, a="x = 1"), digest(CODE, a="x = 2"), digest(CODE, b="x = 1")}
    assert len(digests) == len(edits) + 4


def test_docstrings_count_once_the_code_reads_them():
    one, two = (f'def rate():\n    "{number}"' for number in (1, 2))
    assert digest("float(rate.__doc__)", helper=one) != digest("float(rate.__doc__)", helper=two)
    assert digest("rate()  # no __doc__", helper=one) == digest("rate()", helper=two)


def test_real_modules_keep_their_digest_when_rewritten_and_lose_it_with_any_one_name():
    draw = random.Random(0)
    for file in draw.sample(sorted((ROOT / "trainables/methods").glob("[a-z]*.py")), 10):
        tree = ast.parse(text := file.read_text("utf-8"))
        assert digest(ast.unparse(tree)) == digest(text)
        draw.choice([node for node in ast.walk(tree) if isinstance(node, ast.Name)]).id += "_"
        assert digest(ast.unparse(tree)) != digest(text)


@pytest.mark.usefixtures("no_report")
def test_a_comment_reruns_nothing_and_an_edit_of_an_imported_module_does(tmp_path):
    (tmp_path / "shift.py").write_text("STEP = 1\n")
    (tmp_path / "mine.py").write_text(
        "from shift import STEP\n\n\ndef flip(labels, classes, rate, generator):\n"
        "    return (labels + STEP * (labels == 0)) % classes\n"
    )
    study = tiny_study({"epochs": 1, "noise.kind": f"{tmp_path}/mine.py:flip"})
    run(study, tmp_path / "out")
    for file in tmp_path.glob("*.py"):
        file.write_text("\n# Why.\n" + file.read_text())
    assert plan_study(study, tmp_path / "out").total.new_runs == 0
    (tmp_path / "shift.py").write_text("STEP = 2\n")
    assert plan_study(study, tmp_path / "out").total.new_runs == 1
