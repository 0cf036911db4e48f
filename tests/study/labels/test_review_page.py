"""The review page in a real browser: twins are decided together, and the corrections file is the record."""

import re
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from browser import chromium
from image_files import save, sides_of
from support import data_config, run, stand_in
from unread_reports import skip_reports, unread_reports  # noqa: F401

from study import find_suspects, plan_study
from trainables.data.examples import Side

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")]

NAMES = ["ant", "bee", "cat", "a class with a name that is much longer than any button on the page"]
COPIES, MISFILED, LEAKED = range(1, 8), 9, 11  # numbers of rightly labelled images
TUTORIAL = Path(__file__).parents[3] / "docs/tutorial.md"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """160 training images, every eighth in a wrong folder. Seven have a copy beside them, one has a copy in
    a wrong folder, and one has a copy in the test set."""
    home, (images, labels), truth = tmp_path_factory.mktemp("page"), stand_in(180, 8, 3, 4, 1), {}

    def put(split, label, name, number):
        truth[path := f"{split}/{NAMES[label % 4]}/{name}.png"] = NAMES[labels[number]]
        save(home / "photos" / path, images[number])
        return path

    paths = [
        put("train" if n < 160 else "test", true + (n % 8 == 0 and n < 160), n, n)
        for n, true in enumerate(labels)
    ]
    pairs = [{paths[n], put("train", labels[n], f"copy-of-{n}", n)} for n in COPIES]
    misfiled = put("train", labels[MISFILED] + 1, "misfiled", MISFILED)
    put("test", labels[LEAKED], "leaked", LEAKED)
    data = {
        "dataset": "folder",
        "root": "photos",
        "validation": 0.4,
        "corrections": "images-corrections.csv",
    }
    base = {"data": data, "network": {"name": "convnet4", "width": 0.25}, "features": {}, "method": "probe"}
    (home / "s.yaml").write_text(yaml.safe_dump({"name": "s", "base": base | {"epochs": 1}}))
    (file := home / data["corrections"]).touch()
    with pytest.MonkeyPatch.context() as patch:
        skip_reports(patch)
        folder = run(home / "s.yaml", home / "out").directory
        page = Path(find_suspects(folder).review)
    first = page.read_bytes()
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as tab:
        yield tab


@pytest.fixture
def tab(browser, project):
    """The first round's page, in a browser that remembers nothing."""
    project.file.write_text("")
    project.page.write_bytes(project.first)
    browser.open(project.page)
    browser.value("localStorage.clear()")
    browser.open(project.page)
    yield browser
    assert browser.errors() == []


def shown(tab, which="figure"):
    return tab.value(f"[...document.querySelectorAll('#picture {which} img')].map((each) => each.alt)")


def go_to(tab, path):
    for _ in range(200):
        if path in shown(tab):
            return
        tab.press("ArrowRight")
    pytest.fail(f"{path} is not offered")


def choose(tab, path):
    tab.click(tab.middle(f'#picture img[alt="{path}"]'))


def saved(tab, to=None):
    """Returns the saved file's labels by their paths, and can put it in place."""
    file = tab.download("#save")
    rows = pd.read_csv(file)
    shutil.move(file, to) if to else file.unlink()
    return dict(zip(rows["path"], rows["label"], strict=True))


def next_round(tab, project, **options):
    find_suspects(project.folder, **options)
    tab.open(project.page)


def test_twins_have_one_card_in_every_list_and_a_drop_leaves_the_other_to_decide(tab, project):
    original = project.paths[MISFILED]
    tab.choose("kind", "label")
    go_to(tab, project.misfiled)
    assert shown(tab) == [original, project.misfiled]
    choose(tab, project.misfiled)
    tab.press("d")
    tab.choose("kind", "near_duplicate")
    assert shown(tab, ".chosen") == [original]
    assert "Choose the copy" not in tab.text("#reason")
    assert tab.text("#decision") == "1 of 2 dropped. Now decide what is left."
    tab.press("k")
    assert saved(tab) == {original: project.truth[original], project.misfiled: "-"}
    assert "1 label error(s) and 1 spare" in tab.text("#progress")


@pytest.mark.parametrize(
    ("keys", "stay"), [("k", [0]), ("tk", [1]), ("ttk", [0, 1]), ("ttd", []), ("tttk", [0])]
)
def test_the_user_picks_the_copies_that_stay(tab, project, keys, stay):
    go_to(tab, project.paths[1])
    pair = shown(tab)
    assert set(pair) == project.pairs[0]
    tab.press(*keys)
    assert saved(tab) == {path: project.truth[path] if n in stay else "-" for n, path in enumerate(pair)}


def test_a_twin_in_the_sample_or_in_the_file_is_still_offered_with_its_pair(tab, project):
    first, second = sorted(project.pairs[2]), sorted(project.pairs[3])
    other = NAMES[NAMES.index(project.truth[first[0]]) - 1]
    rows = [(first[0], other), *((path, project.truth[path]) for path in second)]
    pd.DataFrame(rows, columns=["path", "label"]).to_csv(project.file, index=False)
    next_round(tab, project, sample=99)
    tab.choose("kind", "near_duplicate")
    assert tab.text("#progress").startswith("0 of 8 decided")
    assert "Random sample, Near-duplicate" in tab.text("#place") and "Suggested" not in tab.text("#about")
    drawn = shown(tab)
    tab.press("k")
    go_to(tab, first[0])
    choose(tab, first[0])
    tab.press("k")
    go_to(tab, second[0])
    labels = saved(tab, project.file)
    assert [labels[path] for path in first + drawn] == [other, "-", project.truth[drawn[0]], "-"]
    assert pd.read_csv(project.file).set_index("path").loc[drawn[0], "source"] == "random"


def test_dropped_copies_are_no_label_errors(tab, project):
    tab.choose("kind", "near_duplicate")
    tab.press("ArrowRight", *"k" * 7)
    assert shown(tab)[1] == project.misfiled
    assert "7 of 8 decided in this list, with 0 label error(s) and 7 spare" in tab.text("#progress")
    assert not re.search(r"[1-9] were wrong", tab.text("#yield"))


def test_a_leak_leaves_the_test_image_alone_and_the_next_run_does_not_warn_of_it(tab, project):
    def warnings():
        return " ".join(plan_study(project.home / "s.yaml", project.home / "out").warnings)

    assert "1 duplicate example(s) stand in several splits" in warnings()
    tab.choose("kind", "leak")
    tab.press("d", "1")
    assert "--test" in tab.text("#message")
    tab.press("k")
    assert saved(tab, project.file) == {project.paths[LEAKED]: "-"}
    assert "duplicate" not in warnings()


def test_no_button_moves_from_card_to_card(tab, project):
    places = "JSON.stringify([...document.querySelectorAll('#actions button, #digits button')]"
    places += ".map((each) => each.getBoundingClientRect()))"
    before, spot, expected = tab.value(places), tab.middle("#relabel"), {}
    go_to(tab, project.misfiled)
    choose(tab, project.misfiled)
    tab.click(spot)
    assert saved(tab) == {project.misfiled: project.truth[project.misfiled], project.paths[MISFILED]: "-"}
    tab.choose("kind", "label")
    for _ in range(17):
        assert tab.value(places) == before
        expected[shown(tab)[0]] = tab.text("#suggested")
        tab.click(spot)
    assert expected.items() <= saved(tab).items() and NAMES[3] in expected.values()


def test_a_double_click_or_a_held_key_decides_once(tab):
    tab.click(tab.middle("#keep"), times=2)
    assert tab.text("#progress").startswith("1 of")
    tab.hold("Enter")  # the button has the focus
    assert tab.text("#progress").startswith("2 of")
    tab.hold("k")
    assert tab.text("#progress").startswith("3 of")


def test_a_reload_stays_at_the_same_image(tab, project):
    tab.press("ArrowRight", *"k" * 20)
    tab.open(project.page)
    assert tab.text("#place").startswith("22 of")


@pytest.mark.parametrize(("keys", "label"), [("ud", "-"), ("u", None)])
def test_a_change_in_the_tab_that_is_still_open_outlasts_the_next_round(tab, project, keys, label):
    tab.press("k")
    [path] = shown(tab)
    tab.press("k")
    saved(tab, project.file)
    find_suspects(project.folder)
    tab.press(*keys)
    tab.open(project.page)
    assert tab.text("#message").startswith("1 decision(s) are newer than the corrections file")
    labels = saved(tab)
    assert (labels.pop(path, None), len(labels)) == (label, 1)


@pytest.mark.parametrize("decisions", [1, 3])
def test_a_row_that_is_deleted_by_hand_stays_deleted(tab, project, decisions):
    tab.press(*"k" * decisions)
    *others, deleted = saved(tab, project.file)
    project.file.write_text("".join(project.file.read_text().splitlines(keepends=True)[:-1]))
    next_round(tab, project)
    assert tab.text("#message").startswith("1 decision(s) were saved, but")
    assert list(saved(tab)) == others
    go_to(tab, deleted)
    assert tab.text("#decision") == ""


def test_the_tutorial_takes_the_newer_of_two_downloads_and_the_page_keeps_what_the_older_lacks(
    tab, project, tmp_path
):
    (downloads := tmp_path / "Downloads").mkdir()
    tab.press("k")
    saved(tab, downloads / project.file.name)
    time.sleep(0.05)
    tab.press("k")
    both = saved(tab, downloads / f"{project.file.stem} (1).csv")  # as a browser names it
    [command] = re.findall(r"^mv .*Downloads.*", TUTORIAL.read_text("utf-8"), re.MULTILINE)
    subprocess.run(["sh", "-c", f"HOME={tmp_path}; {command}"], cwd=project.home, check=True)
    assert pd.read_csv(project.file)["path"].tolist() == list(both)

    shutil.move(downloads / project.file.name, project.file)
    next_round(tab, project)
    assert tab.text("#message").startswith("1 decision(s) are newer than the corrections file")
    assert saved(tab) == both


def test_an_older_page_gives_way_to_a_newer_one_in_another_tab(tab, project):
    tab.press("k")
    first = saved(tab, project.file)
    with tab.beside():
        next_round(tab, project)
    assert tab.value("new Promise((done) => setTimeout(done, 200))") is None
    assert "Another tab has a newer page" in tab.text("#message")
    tab.press("d")
    tab.open(project.page)
    assert saved(tab) == first


def test_one_action_accepts_the_sure_suggestions_and_one_undoes_them(tab, project):
    [kept] = shown(tab)
    tab.press("k")
    offered = int(re.search(r"\d+", tab.text("#accept"))[0])
    tab.press("a")
    labels = saved(tab)
    assert labels.pop(kept) == kept.split("/")[1]
    assert len(labels) == offered >= 10
    assert all(path.split("/")[1] != label == project.truth[path] for path, label in labels.items())
    assert tab.text("#yield").startswith("Of the last 1 that you checked")
    tab.open(project.page)
    tab.press("u")
    assert list(saved(tab)) == [kept]


@pytest.mark.usefixtures("no_plots")
def test_the_page_and_the_report_link_to_each_other_and_flagged_test_images_are_explained(
    tab, project, tmp_path
):
    # A tenth is held out for testing.
    data = {"dataset": "folder", "root": str(project.home / "photos/train"), "split_by": "content"}
    folder = run({"name": "s", "base": project.base | {"data": data, "epochs": 1}}, tmp_path).directory
    result = find_suspects(folder)
    sides = sides_of(data_config(**data))
    flagged = result.suspects.ranked.query("flagged")["path"]
    tested = [path for path in flagged if sides[path] == Side.TEST]
    tab.open(Path(result.review))
    assert f"{len(tested)} flagged test image(s) are not offered. Mending only" in tab.text("aside")
    for there in ("index.html", "review.html"):
        tab.follow(f'a[href^="{there}"]')
        assert tab.value("location.pathname") == str(folder / "report" / there)
