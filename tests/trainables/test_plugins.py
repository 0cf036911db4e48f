import re
import textwrap

import pytest
from support import ROOT, manual_examples, run, save_plugins, tiny_study

from study import StudyError, load_study, plan_study
from trainables import check_method
from trainables.methods.registry import METHODS

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_plugins(tmp_path)
    return tmp_path


def test_the_manual_s_ten_lines_run_in_its_study_and_are_searched(folder):
    assert len([line for line in manual_examples("python")[0].splitlines()[1:] if line]) <= 10
    (folder / "s.yaml").write_text(manual_examples("yaml")[0])
    study = load_study(
        folder / "s.yaml", ["base.epochs=2", "base.data.limit=160", "search.trials=2", "seeds=[0]"]
    )
    result = run(study.document, folder / "out")
    assert result.complete
    assert result.runs["method.smoothing"].nunique() == 2


def test_the_manual_s_methods_pass_its_check(folder):
    exec(manual_examples("python")[-1], {})
    check_method("my_average.py:MyAverage")


def test_an_edit_invalidates_only_the_plug_in_s_own_runs_and_a_move_none(folder):
    def study(file):
        return tiny_study(
            {"pretrain": {"epochs": 1}, "epochs": 1}, axes={"method": ["ce", f"{file}:MyMethod"]}
        )

    run(study("my_loss.py"), folder / "out")
    moved = (folder / "my_loss.py").rename(folder / "moved.py")
    assert plan_study(study("moved.py"), folder / "out").total.new_runs == 0
    moved.write_text(moved.read_text().replace("return ", "return 2 * "))
    planned = plan_study(study("moved.py"), folder / "out")
    assert [cell.new_runs for cell in planned.cells.values()] == [0, 1]
    assert planned.total.new_encoders == 0


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"name": "my_loss.py:MyMethod", "smothing": 0.2}, "did you mean 'smoothing'"),
        ({"name": "my_loss.py:MyMethod", "smoothing": 2}, "less than"),
        ("my_loss.py:Other", "no function or class called 'Other'; it has MyMethod"),
        ("my_loss.py:Field", "no subclass of trainables.Method called 'Field'"),
        ("my_loss.py", "name the class too"),
        ("absent.py:MyMethod", "cannot read"),
        ("broken.py:MyMethod", "failed to load: SyntaxError"),
    ],
)
def test_a_faulty_plug_in_or_setting_is_refused_on_loading(folder, method, message):
    (folder / "broken.py").write_text("def")
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study({"method": method}))


def test_a_plug_in_can_extend_a_built_in_method(folder):
    source = """
        from trainables.methods.elr import ELR

        class Halved(ELR):
            def loss(self, batch):
                terms = super().loss(batch)
                return terms | {"elr": terms["elr"] / 2}
    """
    (folder / "halved.py").write_text(textwrap.dedent(source))
    arms = {"plug-in": {"method": "halved.py:Halved"}, "built in": {"method": {"name": "elr", "lam": 1.5}}}
    curves = run(tiny_study(axes={"v": arms}), folder / "out").curves
    ours, theirs = (group["train_loss"].tolist() for _, group in curves.groupby("v"))
    assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("file", ["loop.py", "finetune.py"])
def test_the_loop_names_no_method(file):
    words = set(re.findall(r"\w+", (ROOT / "trainables/training" / file).read_text(encoding="utf-8").lower()))
    assert len(METHODS) >= 27
    assert not words & {*METHODS, *(method.__name__.lower() for method in METHODS.values())}


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("footnote = 'has a trick'", r"Mine.footnote must be a @classmethod that takes \(cls, config\)"),
        ("needs_noise_rate = True", "Mine.needs_noise_rate must be a @classmethod"),
        ("def warmup_epochs(self, config, epochs): return 1", r"takes \(cls, config, epochs\)"),
        ("def defaults(self): return {}", "Mine.defaults must be a plain value"),
        ("passes = property(lambda self: 2)", "Mine.passes must be a plain value"),
    ],
)
def test_a_hook_in_the_wrong_form_is_refused_with_the_right_one(folder, line, remedy):
    (folder / "m.py").write_text(f"from trainables.methods.gce import GCE\nclass Mine(GCE):\n    {line}")
    with pytest.raises(ValueError, match=remedy):
        check_method("m.py:Mine")
    with pytest.raises(StudyError, match=remedy):
        load_study(tiny_study({"method": "m.py:Mine"}))


def test_one_view_for_each_member_of_an_ensemble_is_not_two_equal_views(folder):
    method = f"{ROOT}/examples/prototypes.py:Prototypes"
    study = tiny_study({"method": method, "epochs": 2, "ensemble": True})
    assert run(study, folder / "out").complete
