"""Study files as people type them, and the messages for their mistakes."""

import numpy as np
import pytest
from support import cli

from study import StudyError, load_study, plan_study
from study.store.keys import identity

HEAD = "name: s\nbase:\n  data: {dataset: digits}\n"
CLEAN = HEAD + "  method: {name: elr}\n  optim: {lr: 0.001}\n  noise: {kind: symmetric, rate: 0.5}\n"


@pytest.fixture
def typed(tmp_path):
    def load(text, *overrides):
        (tmp_path / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(tmp_path / "s.yaml", overrides)

    return load


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", '"0.001"'),
        CLEAN.replace("0.5", ".50"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("{name: elr}", "ELR").replace("{dataset: digits}", "Digits"),
        CLEAN.replace("optim: {lr: 0.001}", "optim.lr: 0.001"),
        CLEAN.replace("symmetric", "Symmetric") + "  pretrain: off\naxes:\n",
        "# My study\n\n---\n" + CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_other_spellings_give_the_clean_file_s_run(typed, variant):
    assert identity(typed(variant).cells[0].config) == identity(typed(CLEAN).cells[0].config)


def test_labels_stay_as_typed(typed):
    study = typed(HEAD + "axes:\n  v: {no: {}, off: {epochs: 1}, 0.20: {epochs: 2}, 010: {epochs: 3}}")
    assert [cell.labels["v"] for cell in study.cells] == ["no", "off", "0.20", "010"]


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("  epoch: 3", r"s\.yaml:4: base\.epoch: unknown key; did you mean 'epochs'"),
        ("  optim: {learning_rate: 1}", r"base\.optim\.learning_rate: .*did you mean 'lr'"),
        ("  lr: 0.1", r"did you mean 'optim\.lr'"),
        ("  method: {name: elr, lambda: 1}", r"did you mean 'lam'"),
        ("  method: mixpu", r"did you mean 'mixup'"),
        ("seed: [1]", r":4: seed: unknown key; did you mean 'seeds'"),
        ("  epochs: 3\n  epochs: 4", r":5: the key 'epochs' is repeated; it first stands on line 4"),
        ("  epochs: 0", r"base\.epochs: should be greater than or equal to 1"),
        ("  epochs: true", r"base\.epochs: true and false"),
        ("  optim: {lr: .nan}", r"base\.optim\.lr"),
        ("  optim: {lr: 0,1}", r"with a point, not a comma"),
        ("  noise: {kind: symmetric, rate: 40}", r"write 0\.4 for 40%"),
        ("  noise: {rate: 0.4}", r"needs a kind"),
        ("  noise: symmetric", r"needs a rate"),
        ("  noise: {kind: matrix, matrix: [[1, 0], [0, 1]]}", r"needs 10 rows of 10"),
        ("  noise: {kind: matrix, matrix: [[90, 10], [0, 100]]}", r"less than or equal to 1"),
        ("  noise: {kind: matrix, matrix: [[0.9, 0.3], [0.1, 0.7]]}", r"row 0 sums to 1\.2"),
        ("  noise: {kind: asymmetric, rate: 0.4, map: {9: 10}}", r"outside 0 to 9"),
        ("  noise: {kind: asymmetric, rate: 0.4, map: {cat: dog}}", r"class numbers"),
        ("  noise: {kind: asymmetric, rate: 0.4, map: blocks}", r"for 100 classes, not 10"),
        ("  noise: {kind: gaussian, sigma: 1}", r"for the probe, not for ce"),
        ("  network: resnet33", r"6n \+ 2"),
        ("  network: timm:resnet5O", r"did you mean 'timm:resnet50'"),
        ("  network: {name: resnet18, pretrained: true}", r"only timm models"),
        ("  method: dividemix\nresources: {finetune: {workers: 2}}", r"one worker only"),
        ("\tepochs: 3", r":4: a tab"),
        ("seeds: 3", r"list in brackets"),
        ("seeds: [1, 1]", r"listed twice"),
        ("axes: {epochs: [2, -1]}", r"axes\.epochs\[1\]: should be greater"),
        ("axes:\n  v:\n    A: {}\n    B: {optim.lrr: 1}", r":7: axes\.v\.B\.optim\.lrr: .*did you mean 'lr'"),
        ("axes: {epochs: [1, 2], v: {A: {epochs: 3}, B: {}}}", r"'epochs' and 'v' both write epochs"),
        ("axes: {optim.lr: [1, 2], v: {A: {optim: {lr: 3}}, B: {}}}", r"both write optim\.lr"),
        ("axes: {v: {A: {}, B: {optim.lr: 0.02}}}", r"'B' changes nothing"),
        ("  optim: adam\naxes: {optim.momentum: [0.1, 0.9]}", r"changes nothing"),
        ("axes: {v: {A: {}, B: {pretrain: {}}}, pretrain.epochs: [1, 2]}", r"would switch pretraining on"),
        ("axes: {seed: [0, 1]}", r"list seeds under `seeds`"),
        ("axes: {epochs: [1, 2]}\ntable: {rows: [epoch]}", r"did you mean 'epochs'"),
        ("axes: {v: {CE: {}, B: {epochs: 1}}}\ntable: {baseline: {v: ce}}", r"did you mean 'CE'"),
        ("search: {space: {seed: {int: [0, 9]}}}", r"a seed is not a setting to tune"),
        ("search: {space: {noise.rate: {uniform: [0, 1]}}}", r"make this an axis"),
        (
            "search: {space: {optim.momentum: {uniform: [0.5, 1.5]}}}",
            r"space\.optim\.momentum: .*less than 1",
        ),
        ("search: {space: {optim.lr: {uniform: [-1, 1]}}}", r"greater than 0"),
        ("search: {space: {optim.lr: {log: [1, 0.1]}}}", r"lower one first"),
        ("search: {space: {optim.lr: {normal: [0.1, 1]}}}", r"is not one of log, uniform"),
        ("search: {space: {epochs: {uniform: [1, 9]}}}", r"use an int range"),
        ("search: {space: {method.beta: {uniform: [0, 0.9]}}}", r"no cell has this setting"),
        ("axes: {optim.lr: [1, 2]}\nsearch: {space: {optim.lr: {log: [1, 2]}}}", r"search it or set it"),
        ("search: {trials: 30000}", r"the limit is 20,000"),
        (f"axes: {{epochs: {[*range(1, 41)]}, batch_size: {[*range(2, 42)]}}}", r"the limit is 1,000"),
        ("#" * 200_000, r"limit of 128 KiB"),
        ("x: " + "[" * 5000, r"nested more than 20 levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            r"more than 20,000 values",
        ),
        ("x: !!python/name:os.getcwd", r"cannot read"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_with_its_place(typed, tail, message):
    with pytest.raises(StudyError, match=message):
        typed(HEAD + tail)


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("  network: {weights: absent.pt}", r"s\.yaml:4: base\.network\.weights: cannot read"),
        (
            "axes:\n  v:\n    A: {}\n    B: {network: ./absent}",
            r":7: axes\.v\.B\.network: there is no folder",
        ),
        (
            "  noise: {kind: file}\naxes: {noise.path: [one.npy, same.npy]}",
            r":5: axes\.noise\.path\[1\]: 'same\.npy' changes nothing",
        ),
    ],
)
def test_a_mistake_in_another_file_is_left_to_planning_which_names_its_line(typed, tmp_path, tail, message):
    for name in ("one", "same"):
        np.save(tmp_path / name, np.arange(10))
    study = typed(HEAD + tail)
    with pytest.raises(StudyError, match=message):
        plan_study(study, tmp_path / "out")


def test_a_name_cannot_leave_the_store(typed):
    with pytest.raises(StudyError, match="becomes a folder"):
        typed(CLEAN.replace("name: s", "name: ../../x"))


def test_set_reaches_dotted_axes_and_shorthands(typed):
    text = HEAD + "  network: resnet32\n  noise: {kind: symmetric}\naxes: {noise.rate: [0.1, 0.2]}"
    study = typed(text, "axes.noise.rate=[0.3]", "base.network.width=2", "seeds=[4,5]")
    [cell] = study.cells
    assert (cell.config.noise.rate, cell.config.network.name, cell.config.network.width) == (
        0.3,
        "resnet32",
        2,
    )
    assert study.spec.seeds == [4, 5]
    with pytest.raises(StudyError, match=r"with --set: base\.epoch: unknown key"):
        typed(text, "base.epoch=1")


def test_a_mapping_replaces_a_section_and_a_dotted_key_edits_it(typed):
    arms = "axes: {v: {edit: {method.lam: 1}, replace: {method: {name: elr, lam: 1}}}}"
    study = typed(HEAD + "  method: {name: elr, beta: 0.5}\n" + arms)
    assert [cell.config.method.beta for cell in study.cells] == [0.5, 0.7]


def test_paths_resolve_against_the_study_file(typed, tmp_path):
    study = typed("name: s\nbase: {data: {dataset: mnist, root: files}}")
    assert study.cells[0].config.data.root == str(tmp_path / "files")


def test_the_command_refuses_bad_input_before_it_writes_anything(tmp_path):
    result = cli("run", "demo", "--set", "base.epochs=many", "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "base.epochs" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("root", ["${STUDY_DATA}/mnist", "$STUDY_DATA/mnist"])
def test_a_path_expands_environment_variables_or_names_the_missing_one(typed, monkeypatch, root):
    text = f"name: s\nbase: {{data: {{dataset: mnist, root: '{root}'}}}}"
    with pytest.raises(StudyError, match=r"base\.data\.root: the environment variable STUDY_DATA is not set"):
        typed(text)
    monkeypatch.setenv("STUDY_DATA", "/data")
    assert typed(text).cells[0].config.data.root == "/data/mnist"


def test_a_plugin_s_path_expands_too_and_home_is_the_user_s_under_ray(typed, tmp_path, monkeypatch):
    (tmp_path / "m.py").write_text("from trainables.methods.elr import ELR\nclass Mine(ELR): pass")
    monkeypatch.setenv("NOISESTUDY_HOME", str(tmp_path))
    assert typed(HEAD + "  method: ${HOME}/m.py:Mine").cells[0].config.method.name == f"{tmp_path}/m.py:Mine"


def test_a_folder_whose_name_holds_a_dollar_is_taken_as_it_is(typed, tmp_path):
    (tmp_path / "$cheap").mkdir()
    study = typed("name: s\nbase: {data: {dataset: mnist, root: $cheap/mnist}}")
    assert study.cells[0].config.data.root == str(tmp_path / "$cheap/mnist")


@pytest.mark.parametrize(
    ("root", "message"),
    [
        ("${DATA}/x", r"put a path with \$\{NAME\} in quotes"),
        ("'${DATA:-/x}'", "cannot be expanded"),
        ("~no-such-user/x", "no user's home folder"),
    ],
)
def test_a_path_that_cannot_be_expanded_says_why(typed, root, message):
    with pytest.raises(StudyError, match=message):
        typed(f"name: s\nbase: {{data: {{dataset: mnist, root: {root}}}}}")
