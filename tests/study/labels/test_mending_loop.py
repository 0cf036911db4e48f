"""From a folder to mended labels: the review page in a real browser, its file, and the next run."""

import json
import re
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from browser import chromium
from image_files import save, write_table
from support import CPU, cli, run, stand_in, tiny_study
from unread_reports import skip_reports, unread_reports  # noqa: F401

from study import StudyError, find_suspects, load_study, plan_study, write_labels
from study.labels.mended import before_and_after
from trainables.data.examples import Side
from trainables.data.labelling import for_run
from trainables.data.load import load
from trainables.sources.registry import examples_for

NAMES = ["<!--<script>", "=cmd", 'caf\xe9, "x"', "<img src=x onerror=alert(1)>"]


@pytest.fixture(scope="module")
def first_round(tmp_path_factory):
    """A study on 160 training images, every fourth in a wrong folder, and one copied into the test set."""
    home, (images, labels), truth = tmp_path_factory.mktemp("loop"), stand_in(200, 8, 3, 4, 1), {}
    for number, (pixels, true) in enumerate(zip(images, labels, strict=True)):
        given = (true + 1 + number % 3) % 4 if number < 160 and number % 4 == 0 else true
        path = f"{'train' if number < 160 else 'test'}/{NAMES[given]}/{number}.png"
        save(home / "photos" / path, pixels)
        truth[path] = NAMES[true]
    save(home / f"photos/test/{NAMES[labels[1]]}/twin.png", images[1])
    study = tiny_study({"features": {}, "epochs": 2, "optim.lr": 0.05, "noise.rate": 0.0})
    study["base"]["data"] = {
        "dataset": "folder",
        "root": "photos",
        "validation": 0.25,
        "split_by": "position",  # exactly 40 for validation
        "corrections": "c.csv",
    }
    (home / "s.yaml").write_text(yaml.safe_dump(study))
    (home / "c.csv").touch()
    with pytest.MonkeyPatch.context() as patch:
        skip_reports(patch)
        before = run(home / "s.yaml", home / "out")
    return SimpleNamespace(home=home, truth=truth, before=before, folder=before.directory)


@pytest.fixture
def loop(first_round):
    (first_round.home / "c.csv").write_text("")
    return first_round


def content_of(result):
    with open(result.review, encoding="utf-8") as page:  # noqa: PTH123
        return json.loads(re.search(r'id="review">(.*?)</script>', page.read())[1])


def offered(content, kind):
    return [content["images"][offer["image"]]["path"] for offer in content["offers"] if offer["kind"] == kind]


def correct(loop, rows):
    pd.DataFrame(rows, columns=["path", "label", "source"]).to_csv(loop.home / "c.csv", index=False)


def given_label(path):
    return path.split("/")[1]


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
def test_a_review_in_the_browser_ends_in_a_file_that_the_next_run_reads(loop, tmp_path):
    sample = content_of(find_suspects(loop.folder, sample=3))["sample"]
    earlier = {"path": [sample[1]], "label": [loop.truth[sample[1]]], "My note": ["a, b"]}
    pd.DataFrame(earlier).to_csv(loop.home / "c.csv", index=False, sep=";")
    result = find_suspects(loop.folder, sample=2)
    content, page = content_of(result), tmp_path / "review.html"
    ranked = offered(content, "label")
    shutil.copy(result.review, page)
    with chromium(tmp_path) as tab:
        tab.open(page)
        assert tab.text("#picture figcaption") == f"{sample[0]} (validation)"
        assert tab.value("document.querySelector('#picture img').naturalWidth") == 8
        assert "Suggested" not in tab.text("#about")
        tab.press("k", "d")
        assert (tab.text("#label"), tab.text("#suggested")) == (given_label(ranked[0]), loop.truth[ranked[0]])
        assert tab.value("document.querySelectorAll('#neighbours img').length") == 6
        tab.press("r", "k", "k", "u", "d", "c", *"CAF", "Enter", "k")
        tab.open(page)
        assert tab.text("#picture figcaption").startswith(ranked[5])
        tab.press("u", str(content["classes"].index("=cmd") + 1))
        decided = [loop.truth[ranked[0]], given_label(ranked[1]), "-", NAMES[2], "=cmd"]
        errors = sum(label != given_label(path) for path, label in zip(ranked, decided, strict=False))
        assert tab.text("#yield").startswith(f"Of the last 5 that you checked, {errors} were wrong")
        tab.choose("class", content["classes"].index(NAMES[3]))
        assert tab.text("#label") == NAMES[3]
        tab.choose("class", "")
        tab.choose("kind", "leak")
        assert "/twin.png (test)" in tab.text("#picture")
        saved = tab.download("#save")
        assert tab.errors() == []
        assert tab.value("[document.scripts.length, document.querySelectorAll('[onerror]').length]") == [2, 0]

    assert saved.name == "c.csv"
    rows = pd.read_csv(saved, keep_default_na=False)
    assert "=cmd" not in rows["label"].tolist()  # a spreadsheet would run it
    assert rows["My note"].tolist() == ["a, b", *[""] * 7]
    assert rows["content"].str.fullmatch("c[0-9a-f]{16}").all()  # the earlier row's too
    shutil.copy(saved, loop.home / "c.csv")
    config = load_study(loop.home / "s.yaml").cells[0].config
    data = examples_for(config.data, config.noise)
    checked = data.where(data.checked)
    read = {
        path: ([*data.class_names, "-"][label], is_random)
        for path, label, is_random in zip(checked.name, checked.decided, checked.sampled, strict=True)
    }
    drawn = {sample[0]: given_label(sample[0]), sample[1]: loop.truth[sample[1]], sample[2]: "-"}
    assert read == {
        **{path: (label, True) for path, label in drawn.items()},
        **{path: (label, False) for path, label in zip(ranked, decided, strict=False)},
    }


def test_the_next_round_embeds_nothing_compares_with_before_and_offers_no_image_twice(loop):
    top = offered(content_of(find_suspects(loop.folder)), "label")[:40]
    correct(loop, [(path, loop.truth[path], "ranked") for path in top])
    study = before_and_after(loop.home / "s.yaml")
    total = plan_study(study, loop.home / "out").total
    assert (total.new_vectors, total.cached_runs, total.new_runs) == (0, 1, 1)
    after = run(study, loop.home / "out")
    assert after.runs.query("corrections == 'before'")["key"].tolist() == loop.before.runs["key"].tolist()

    config = study.cells[0].config
    data = examples_for(config.data, config.noise)
    held_out = for_run(data, config.data, config.noise, 0).on(Side.VALIDATION).name
    mended = {path for path in top if loop.truth[path] != given_label(path)}
    caption = " ".join(after.text.split())
    assert len(mended) > 30
    assert f"{len(mended)} label(s) set" in caption
    assert f"{len(mended & {*held_out})} in validation and 0 in the test set came up by a" in caption
    assert "difference from before" in caption
    content = content_of(find_suspects(loop.folder))
    assert [row["path"] for row in content["earlier"]] == top
    assert len(offered(content, "label")) == 120
    assert not {*top} & {content["images"][offer["image"]]["path"] for offer in content["offers"]}


@pytest.mark.usefixtures("no_plots")
def test_only_random_rows_estimate_the_true_accuracy_or_are_trusted(loop):
    result = find_suspects(loop.folder, sample=99)
    assert "Only 40 validation image(s)" in result.warnings[-1]
    sample = offered(content_of(result), "random")
    correct(loop, [(path, loop.truth[path], "ranked") for path in sample])
    assert find_suspects(loop.folder).true_accuracy is None
    with pytest.raises(StudyError, match="trusted_validation needs rows"):
        plan_study(load_study(loop.home / "s.yaml", "base.data.trusted_validation=true"), loop.home / "out")

    correct(loop, [(path, loop.truth[path], "random") for path in sample])
    trusted = load_study(loop.home / "s.yaml", ["base.data.trusted_validation=true", "name=trusted"])
    result = run(trusted, loop.home / "out")
    assert "has trusted validation: 40 randomly checked" in " ".join(result.text.split())
    found = find_suspects(result.directory)
    # With all of validation checked, the estimate is the accuracy that training itself measured on it.
    assert found.true_accuracy.estimate == pytest.approx(result.runs["val_acc"].item())
    assert found.true_accuracy.noisy < found.true_accuracy.low
    assert "95% interval" in (result.directory / "report/index.html").read_text("utf-8")


def test_labels_writes_the_corrections_as_they_are_now_and_replaces_no_file_of_the_user_s(loop, tmp_path):
    first, second = [path for path in loop.truth if given_label(path) == NAMES[0]][:2]
    correct(loop, [(first, NAMES[2], "ranked"), (second, "-", "ranked")])
    for _ in range(2):
        assert "200 labels" in cli("labels", loop.folder, "--to", tmp_path / "l.csv").output
    rows = pd.read_csv(tmp_path / "l.csv").set_index("path")
    assert rows.loc[first].tolist() == [NAMES[2], "train", NAMES[0], True]
    assert (second not in rows.index, rows["checked"].sum(), (rows["split"] == "test").sum()) == (True, 1, 41)
    source = {"dataset": "csv", "path": str(tmp_path / "l.csv"), "root": str(loop.home / "photos")}
    config = load_study({"name": "again", "base": {"data": source | {"validation": 0}}}).cells[0].config
    assert (
        len(load(examples_for(config.data, config.noise), config.data, config.noise, 0, CPU)[0].train) == 159
    )
    write_table(tmp_path / "l.csv", [("mine", "own")])
    with pytest.raises(StudyError, match="left as it is"):
        write_labels(loop.folder, tmp_path / "l.csv")
