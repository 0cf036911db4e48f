"""A corrections file changes the labels that it names, and nothing else."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from image_files import write_lines, write_stripes, write_table
from support import CPU, tiny_config

from study.jobs.embedding import features_key
from study.jobs.encoder import encoder_key
from study.jobs.run import run_key
from study.planning.cell_facts import cell_facts
from trainables.config import InputError
from trainables.data.cache import one_command
from trainables.data.examples import SPLIT_NAMES, Side
from trainables.data.labelling import for_run
from trainables.data.load import load
from trainables.measures.truth import Auditor
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning
from trainables.training.pretrain import pretraining

CLASSES = ["007", "=cat", "Dög", "x,y"]
CLEAN = {"noise.kind": "none", "noise.rate": 0}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_stripes(root, CLASSES, range(12))
    return root


def on(data, file=None, lines=(), **settings):
    """Returns a run's config and data, with these lines as its corrections."""
    if file:
        write_lines(file, lines)
    data = {"limit": None, **data, "corrections": file and str(file)}
    config = tiny_config(**{f"data.{name}": value for name, value in data.items()}, **(CLEAN | settings))
    return config, examples_for(config.data, config.noise)


def labels_by_name(config, data, seed=0):
    run = for_run(data, config.data, config.noise, seed).on(*SPLIT_NAMES)
    return {
        path: (side, data.class_names[label])
        for path, side, label in zip(run.name, run.side, run.labels, strict=True)
    }


@pytest.fixture
def reading_once():
    with one_command():
        yield


@pytest.mark.usefixtures("reading_once")
@pytest.mark.parametrize("split_by", ["position", "content"])
@given(st.dictionaries(st.integers(0, 47), st.sampled_from([*CLASSES, "-"]), max_size=20))
def test_no_image_changes_side_and_no_other_label_changes(photos, split_by, decisions):
    source = {"dataset": "folder", "root": str(photos), "split_by": split_by}
    noise = {"noise.kind": "symmetric", "noise.rate": 0.5}
    before = labels_by_name(*on(source, **noise))
    decided = {sorted(before)[number]: label for number, label in decisions.items()}
    lines = ["path,label", *(f'"{path}","{label}"' for path, label in decided.items())]
    after = labels_by_name(*on(source, photos.parent / "any.csv", lines, **noise))
    expected = {path: (side, decided.get(path, label)) for path, (side, label) in before.items()}
    assert after == {path: each for path, each in expected.items() if each[1] != "-"}


def test_only_a_row_that_changes_a_label_changes_the_run_s_key_and_none_the_encoder_s(photos, tmp_path):
    def keys_with(*lines, file=tmp_path / "c.csv", **more):
        source = {"dataset": "folder", "root": str(photos)} | more
        config, data = on(source, file, lines, pretrain={"epochs": 1}, features={})
        return run_key(config, data, 0), encoder_key(config, data), features_key(config, data)

    plain = keys_with(file=None)
    assert (
        keys_with() == keys_with("path,label,source") == keys_with("path,label", "007/0_1.png,007") == plain
    )
    changed = [keys_with("path,label", f"007/0_1.png,{label}") for label in ("Dög", "=cat", "-")]
    changed.append(keys_with("path,label,source", "007/0_1.png,007,random", trusted_validation=True))
    assert len({run for run, *_ in [plain, *changed]}) == 5
    assert {each[1:] for each in changed} == {plain[1:]}
    assert keys_with("label,path", "Dög,007/0_1.png", file=tmp_path / "moved.csv") == changed[0]


def test_an_encoder_still_learns_from_dropped_images(tmp_path):
    lines = ["path,label", *(f"train/{number},-" for number in range(600))]
    sizes = [
        len(pretraining(*on({"limit": 160}, file, lines, pretrain={"epochs": 1}), CPU).method.setup.train)
        for file in (None, tmp_path / "c.csv")
    ]
    assert sizes == [120, 120]


@pytest.mark.parametrize(
    "lines",
    [
        [
            "My checks",
            "",
            "Path;Label;Note",
            "007\\0_1.png;dög;blurred",
            ";;",
            "'=cat/1_2.png;7.0",
            "Dög/2_3.png;\u2013",
        ],
        [
            "\ufefflabel\tPATH\tsource",
            "-\t./Do\u0308g/2_3.png\t",
            "7\t=cat/1_2.png\tRanked",
            "Dög\t007/0_1.PNG",
        ],
        ["path,label", "{root}/007/0_1.png,Dög", "007/0_1.png,Dög", "=cat/1_2.png,007", "Dög/2_3.png,'-"],
    ],
)
def test_a_file_from_a_spreadsheet_reads_as_the_clean_one(photos, tmp_path, lines):
    lines = [line.format(root=photos) for line in lines]
    _, data = on({"dataset": "folder", "root": str(photos)}, tmp_path / "c.csv", lines)
    found = dict(zip(data.name[data.checked], data.decided[data.checked], strict=True))
    assert found == {"007/0_1.png": 2, "=cat/1_2.png": 0, "Dög/2_3.png": -1}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,label", "Dög/0_1.png,007"], r"c.csv:2: the data has no image .*did you mean '007/0_1.png'"),
        (["path,label", "007/0_1.png,=cut"], r"c.csv:2: '=cut' is no class \(did you mean '=cat'"),
        (["path,label", "007/0_1.png,-", "", "007/0_1.png,007"], r"c.csv:4: .* but '-' in line 2"),
        (["path,label", "007/0_1.png,"], "c.csv:2: the label is empty"),
        (["path,label,source", "007/0_1.png,-,me"], "the source is 'me'"),
        (["007/0_1.png,007"], "start it with the line path,label,source"),
        (["path,class", "007/0_1.png,007"], "no column 'label'"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(photos, tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        on({"dataset": "folder", "root": str(photos)}, tmp_path / "c.csv", lines)


def test_arrays_are_corrected_in_every_split_and_the_caption_counts_ranked_rows(tmp_path):
    x, y = np.random.RandomState(0).rand(30, 3), np.arange(30) % 3
    np.savez(tmp_path / "x.npz", x=x[:18], y=y[:18], x_val=x[18:24], y_val=y[:6], x_test=x[24:], y_test=y[:6])
    lines = ["path,label,source", "train/0,1,", "train/1,-,", "val/0,2,ranked", "val/1,0,random"]
    lines += ["val/2,2,random", "val/3,0,ranked", "test/0,1,", "test/1,-,"]
    source, file = {"dataset": "arrays", "path": str(tmp_path / "x.npz")}, tmp_path / "c.csv"
    linear = {"network.name": "linear", "network.width": 1.0}
    config, data = on(source, file, lines, **linear)
    (train, validation), truth = load(data, config.data, config.noise, 0, CPU)
    assert train.labels.tolist() == [1, *y[2:18]]
    assert validation.labels.tolist() == [2, 0, 2, 0, 1, 2]
    assert truth.test.labels.tolist() == [1, 2, 0, 1, 2]
    assert torch.equal(truth.test.images(torch.tensor([1])), torch.tensor(x[26:27]).float())
    (note,) = cell_facts(config, data).footnotes
    assert "4 label(s) set and 2 image(s) dropped. Of these, 1 in validation and 2 in the test set" in note
    assert "The test set itself has changed" in note

    config, data = on(source | {"trusted_validation": True}, file, lines, **linear)
    assert load(data, config.data, config.noise, 0, CPU)[0].validation.labels.tolist() == [0, 2]
    facts = cell_facts(config, data)
    assert facts.validation == 2
    assert "trusted validation: 2 randomly checked" in facts.footnotes[1]


def test_a_method_is_told_the_rate_that_is_left_after_corrections(tmp_path):
    settings = {"noise.kind": "symmetric", "noise.rate": 0.5, "method": "co_teaching"}
    config, data = on({"limit": 160}, **settings)
    true = data.on(Side.TRAIN).given
    lines = ["path,label", *(f"train/{number},{label}" for number, label in enumerate(true))]
    mended = finetuning(*on({"limit": 160}, tmp_path / "c.csv", lines, **settings), 0, CPU)
    assert (mended.facts["noise_realised"], mended.loop.method.setup.noise_rate) == (0, 0)
    assert finetuning(config, data, 0, CPU).loop.method.setup.noise_rate == pytest.approx(0.45)


@pytest.mark.parametrize("blank", ["", "#N/A"])
def test_measures_against_the_truth_use_the_rows_that_have_one(tmp_path, blank):
    files = write_stripes(tmp_path, "ab", range(8))
    truths = ["b", "a", "a", "a", blank, blank, "a", "", *[blank] * 6, "a", ""]
    splits = 2 * (["train"] * 6 + ["test"] * 2)
    rows = [(*file, truth, split) for file, truth, split in zip(files, truths, splits, strict=True)]
    write_table(tmp_path / "l.csv", rows, ("path", "label", "true", "split"))
    source = {"dataset": "csv", "path": str(tmp_path / "l.csv"), "true_label_column": "true", "validation": 0}
    config, data = on(source)
    (train, _), truth = load(data, config.data, config.noise, 0, CPU)
    assert (len(train), truth.test.labels.tolist()) == (12, [0, 0])
    auditor = Auditor(train, truth)
    assert (auditor.noise_realised(), auditor.noise_matrix(2)) == (25, [[3, 0], [1, 0]])
    facts = cell_facts(config, data)
    assert facts.tested_on == "true"
    assert facts.footnotes == [
        "is scored on the 2 of 4 test images with a true label",
        "has its noise measured on the 4 of 12 training images with a true label",
    ]
