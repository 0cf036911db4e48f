"""The manual is true to the code, and to the results that it keeps."""

import re
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import save_plugins

from analysis import Design, Findings, decide
from manual import claims, kept, markdown, pages, searches, spectra
from search_spaces.paths import merged
from study import load_study
from study.config.spec import StudySpec
from study.config.yaml_file import parse_yaml

TEXTS = {page: page.read_text("utf-8") for page in pages.all_pages()}


def blocks(page, language):
    return re.findall(f"(?s)```{language}\n(.*?)```", TEXTS[page])


def test_every_generated_part_is_up_to_date():
    stale = [str(file) for file, text in pages.refreshed().items() if file.read_text("utf-8") != text]
    assert not stale, "run `make docs`"


@pytest.mark.parametrize("recipe", kept.EXTRAS)
def test_a_kept_table_is_rebuilt_from_its_runs(recipe):
    text = (kept.RESULTS / recipe / "table.md").read_text("utf-8")
    assert kept.table_of(recipe) == text
    runs = pd.read_csv(kept.RESULTS / recipe / "runs.csv").query("role == 'final'")
    study = load_study(recipe)
    columns = {"selected": "test_acc", "last": "test_acc_last", "last10": "test_acc_last10"}
    shown = [columns[each] for each in (study.layout.metric, *study.layout.extras) if each in columns]
    # Seeds that repeat one computation show no deviation.
    by_pandas = [
        f"{fmean(each):.1f}" + (f" ± {each.std():.1f}" if each.nunique() > 1 else "")
        for column in shown
        for _, each in runs.groupby(list(study.axes))[column]
    ]
    rows = text.partition("\n\n")[0].splitlines()[2:]
    entries = [entry for row in rows for entry in row.split("|")[2:]]
    found = [re.match(r"[ *]*(\d+\.\d( ± \d+\.\d)?)", entry) for entry in entries]
    assert sorted(each[1] for each in found if each) == sorted(by_pandas)


EXAMPLES = [(page, block) for page in TEXTS for block in blocks(page, "yaml")]


@pytest.mark.parametrize(("page", "block"), EXAMPLES, ids=[page.stem for page, _ in EXAMPLES])
def test_every_yaml_example_is_valid(page, block, tmp_path, monkeypatch):
    """A fragment is set in a study that has the axes which the fragments name."""
    monkeypatch.chdir(tmp_path)
    save_plugins(tmp_path)
    example = parse_yaml(block.encode(), page.name)[0]
    if "name" not in example:
        axes = {"variant": {"CE": {}, "ELR": {"method": "elr"}}, "noise.rate": [0.2, 0.8]}
        around = {"name": "around", "base": {"data": "digits", "noise": {"kind": "symmetric"}}, "axes": axes}
        if not example.keys() <= StudySpec.model_fields.keys():
            example = {"base": example}
        if "base" in example or "axes" in example:
            around["axes"], around["base"] = {}, {"data": "digits"}
        if "table" in example:
            axes["dataset"] = {"digits": {}, "MNIST": {"data.dataset": "mnist"}}
            axes["noise"] = {"low": {"noise.rate": axes.pop("noise.rate")[0]}}
            around["published"] = {"source": "A paper", "values": {}}
        example = merged(around, example)
    assert load_study(example).cells


@pytest.mark.parametrize("page", TEXTS, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", TEXTS[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    ("gains", "seeds", "verdict"),
    [
        ([2.0, 2.1, 2.2, -9, -9, -9], 3, "**better**"),  # seeds beyond the deciding look play no part
        ([-1.0, -2.0, -3.0, -2.0, -2.1, -1.9], 6, "**worse**"),
        ([0.5, -0.5, 0.0, 0.1, -0.1, 0.0], 6, "**equivalent**"),
        ([-1.0, 0.5, 3.0, 2.0, -2.0, 0.0], 6, "undecided"),
        ([-1.0, 0.5, 3.0, 2.0], 4, "undecided"),  # the study never finished the second look
    ],
)
def test_a_claim_s_interval_is_scipy_s_at_the_look_that_decides_it(gains, seeds, verdict):
    rows = [
        {"v": label, "other": other, "seed": seed, "status": "done", "test_acc": 50 + seed + other + each}
        for label, values in {"new": gains, "base": [0.0] * 6}.items()
        for seed, each in enumerate(values)
        for other in (0, 7)
    ]
    rows.append({"v": "base", "other": 7, "seed": 6, "status": "done", "test_acc": 0})  # only one cell has it
    claim = claims.Claim("", "v", "new", "base")
    runs = pd.DataFrame(rows).assign(role="final")
    findings = Findings(runs, Design.of(runs, ["v"], ["other"]))
    new, base = (claims.outcomes_of(findings, claim, label) for label in ("new", "base"))
    assert base.scores == {seed: 53.5 + seed for seed in range(6)}
    contrast = decide(new, base, [3, 6], margin=1)
    expected = stats.ttest_1samp(gains[:seeds], 0).confidence_interval(0.975)
    assert (contrast.n, contrast.low, contrast.high) == pytest.approx((seeds, *expected))
    assert markdown.verdict(contrast).startswith(verdict)


@pytest.mark.parametrize("recipe", claims.CLAIMS)
def test_a_claim_against_the_baseline_has_the_interval_of_the_study_s_own_report(recipe):
    findings, compared = kept.findings_of(recipe), 0
    for claim, ours in zip(claims.CLAIMS[recipe], claims.judged(recipe).values(), strict=True):
        labels = [dict(claim.where) | {claim.axis: label} for label in (claim.better, claim.worse)]
        better, worse = (tuple(each.get(axis) for axis in findings.design.axes) for each in labels)
        for cell, baseline, sign in [(better, worse, 1), (worse, better, -1)]:
            if (cell, baseline) in findings.contrasts:
                theirs, compared = findings.contrasts[cell, baseline], compared + 1
                assert sorted([sign * ours.low, sign * ours.high]) == pytest.approx([theirs.low, theirs.high])
    assert compared


def test_the_correlation_of_spectra_with_robustness_is_scipy_s():
    runs = pd.read_csv(kept.RESULTS / "encoder-spectra/runs.csv").set_index(["noise.rate", "seed", "start"])
    theory, accuracy = pd.read_csv(kept.RESULTS / "encoder-spectra/theory.csv"), runs["test_acc"]
    names = [name.split(" = ")[1] for name in theory["encoder"]]
    kept_shares = [
        [accuracy[0.8, seed, name] / accuracy[0, seed, name] for name in names] for seed in range(12)
    ]
    expected = [
        np.mean([stats.pearsonr(theory[column], shares).statistic for shares in kept_shares])
        for column in ("gap", "alignment")
    ]
    assert [each.difference for each in spectra.predictions().values()] == pytest.approx(expected)


@pytest.mark.parametrize("name", searches.SEARCHES)
def test_a_replayed_search_that_tries_every_point_finds_the_best(name):
    # No curves cross, so ASHA can never stop the best one.
    random, spec = np.random.default_rng(0), searches.SEARCHES[name]
    scores = 4.0 * random.permutation(20)[:, None] + np.arange(20) / 10
    run = searches.Scored(scores, tested=scores[:, -1], labels=3000)
    winner, epochs = searches.search(spec, random.random((20, 3)), run, wave=5, seed=0)
    assert winner == scores[:, -1].argmax()
    assert epochs < 300 if spec.asha else epochs == 400


def test_the_rival_with_every_point_takes_the_best_validation_accuracy():
    validated, _, tested = np.moveaxis(np.load(searches.CURVES_FILE)["fresh 0 curves"], -1, 0)
    point = validated[0].max(1).argmax()
    expected = tested[1, point, validated[1, point].argmax()]
    ties = (validated[0].max(1) == validated[0].max()).sum()
    found = searches.random_search("fresh 0", 0, searches.PLAIN, 64 * 20)
    assert found == pytest.approx(expected, abs=1e-3 if ties == 1 else 2)


def test_the_kept_searches_come_out_again_from_today_s_code():
    saved = pd.read_csv(searches.REPLAYS_FILE).query("group == 'fresh' and task == 12 and replay == 0")
    again = pd.DataFrame(searches.replayed("fresh", 12, replays=1))
    pd.testing.assert_frame_equal(again, saved.reset_index(drop=True), atol=1e-3)
