"""Planned looks, through the plan, the queue and the report. Most scores are made up, to spare training."""

import random

import pytest
from scipy import stats
from support import cli, queue_for, run, tiny_study

from study import StudyError, load_study, plan_study, report_study
from study.execution.events import Notice
from study.execution.job_queue import JobQueue
from study.jobs.run import RunJob
from study.planning.plan import Plan
from study.store.facts import Status
from study.store.folders import Store
from study.store.job_files import write_result
from study.store.manifest import open_study

pytestmark = pytest.mark.usefixtures("no_plots")

# Each arm's gain over the baseline, by seed. An arm is known by its batch size.
GAINS = {
    "base": [0] * 12,
    "clear": [9, 9.1, 9.2, *[-40] * 9],
    "later": [-4, -9, -5, -6, -7, -5, *[30] * 6],
    "same": [0.1, -0.1, 0, *[20] * 9],
    "unsure": [3, -3] * 6,
}
SIZES = {label: 10 + number for number, label in enumerate(GAINS)}
EXPECTED = {
    "clear": ("better", 3),
    "later": ("worse", 6),
    "same": ("equivalent", 3),
    "unsure": ("undecided", 12),
}
LOOKS = {"looks": [3, 6, 12], "margin": 1}


def study_of(*labels, seeds=LOOKS, table=(), base=None, **sections):
    arms = {label: {"batch_size": SIZES[label]} for label in ("base", *(labels or EXPECTED))}
    table = {"baseline": {"v": "base"}, **dict(table)}
    return tiny_study(base, axes={"v": arms}, seeds=seeds, table=table, **sections)


def label_of(job):
    return next(label for label, size in SIZES.items() if size == job.config.batch_size)


def made_up(job):
    score = 50.0 + job.seed % 5 + GAINS[label_of(job)][job.seed % 12]
    measures = dict.fromkeys(
        ["test_acc", "test_balanced", "test_macro_f1", "test_worst_class", "test_ece"], score
    )
    return {"val_acc": 100 * job.config.optim.lr, **measures}


def play(study, out, outcome=made_up, order=0, stop_after=None, listener=lambda event: None):
    """Starts all that is ready, ends the jobs in a random order, and returns those that ended."""
    plan = Plan(load_study(study), Store(out))
    queue, chance, running, ended = JobQueue(plan, 4, listener), random.Random(order), [], []
    while not queue.finished and len(ended) != stop_after:
        while queue.peek():
            running.append(queue.start()[0])
        job = running.pop(chance.randrange(len(running)))
        row, folder = outcome(job), job.folder(plan.store)
        if isinstance(row, dict):
            folder.write_json("curves.json", [{"epoch": 1, "seconds": 0, **row}])
        write_result(folder, Status.DONE if isinstance(row, dict) else row)
        queue.end(job)
        ended.append(job)
    return ended


def report(out, **options):
    return report_study(out / "studies/tiny", **options)


def verdicts(result):
    return {row.v: (row.verdict, row.n) for row in result.findings.differences.itertuples()}


def counts(result):
    return dict(zip(result.table["v"], result.table["n"], strict=True))


def words(result):
    return " ".join(result.text.split())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out, events = tmp_path_factory.mktemp("looks"), []
    return out, play(study_of(), out, listener=events.append), events


def test_seeds_go_only_to_open_contrasts(finished):
    out, jobs, events = finished
    result = report(out)
    assert verdicts(result) == EXPECTED
    assert counts(result) == {"base": 12, "clear": 3, "later": 6, "same": 3, "unsure": 12}
    assert len(jobs) == 36 and result.complete
    assert "looks after 3, 6 and 12" in words(result) and "overstate" in words(result)
    assert "exploratory" not in words(result)
    header = (out / "studies/tiny/report/differences.csv").read_text().splitlines()[0]
    assert header == "v,against,n,difference,low,high,verdict,seeds_needed,interval_level"
    notices = [each.notice for each in events if isinstance(each, Notice)]
    assert "v=later: worse against v=base, after 6 seeds" in notices
    assert plan_study(study_of(), out).total.new_jobs == 0


def test_a_study_that_is_killed_again_and_again_runs_the_same_seeds(finished, tmp_path):
    jobs = []
    while more := play(study_of(), tmp_path, order=1 + len(jobs), stop_after=7):
        jobs += more
    assert sorted(job.key for job in jobs) == sorted(job.key for job in finished[1])
    assert verdicts(report(tmp_path)) == EXPECTED


def test_later_seeds_in_the_store_change_nothing(finished, tmp_path):
    play(study_of(seeds=list(range(12))), tmp_path)
    assert verdicts(report(tmp_path))["clear"] == ("worse", 12)
    assert play(study_of(), tmp_path) == []
    assert report(tmp_path).table.equals(report(finished[0]).table)
    assert verdicts(report(tmp_path)) == EXPECTED


def test_a_failed_run_holds_its_contrast_open_until_it_is_run_again(tmp_path):
    def fails_once(job):
        return Status.FAILED if (label_of(job), job.seed) == ("later", 1) else made_up(job)

    assert len(play(study_of("clear", "later"), tmp_path, fails_once)) == 9
    result = report(tmp_path)
    assert verdicts(result) == {"clear": ("better", 3), "later": ("open", 2)} and not result.complete
    assert [run.seed for run in open_study(result.directory)[1].cells[2].later] == list(range(3, 12))
    play(study_of("clear", "later"), tmp_path)
    assert verdicts(report(tmp_path)) == {"clear": ("better", 3), "later": ("worse", 6)}


def test_no_cell_wins_by_diverging_or_gets_more_seeds_when_all_have(tmp_path):
    def diverges(job):
        is_lost = (label_of(job), job.seed) == ("clear", 2) or label_of(job) == "same"
        return Status.DIVERGED if is_lost else made_up(job)

    assert len(play(study_of("clear", "same"), tmp_path, diverges)) == 9
    result = report(tmp_path)
    assert verdicts(result) == {"clear": ("undecided", 2), "same": ("undecided", 0)}
    assert any("favours a cell that diverged" in each and "clear" in each for each in result.warnings)


def test_seeds_that_repeat_one_computation_get_no_deviation_no_verdict_and_no_more_seeds(tmp_path):
    jobs = play(
        study_of("clear"), tmp_path, lambda job: {"val_acc": 1.0, "test_acc": 5.0 * job.config.batch_size}
    )
    result = report(tmp_path)
    assert len(jobs) == 6 and verdicts(result) == {"clear": ("undecided", 3)}
    assert result.table["std"].isna().all() and "50.0 ±" not in result.text
    assert "repeat one computation" in words(result)


def test_runs_that_end_with_their_encoder_complete_a_look(tmp_path):
    study = study_of("clear", base={"pretrain": {"epochs": 1}})
    assert len(play(study, tmp_path, lambda job: Status.DIVERGED)) == 1
    assert verdicts(report(tmp_path)) == {"clear": ("undecided", 0)}


def test_verdicts_follow_the_table_s_measure(tmp_path):
    def only_ece_differs(job):
        return made_up(job) | {"test_acc": 50.0}

    play(study_of("clear", "later", table={"measure": "ece"}), tmp_path, only_ece_differs)
    assert verdicts(report(tmp_path)) == {"clear": ("worse", 3), "later": ("better", 6)}


def test_another_metric_is_judged_at_a_look_s_level_without_the_margin(finished, tmp_path):
    result = report(finished[0], metric="last", to=tmp_path)
    assert verdicts(result) == EXPECTED | {"same": ("undecided", 3)}
    later = result.findings.contrasts[("later",), ("base",)]
    interval = stats.ttest_1samp(GAINS["later"][:6], 0).confidence_interval(1 - 0.05 / 3)
    assert (later.low, later.high) == pytest.approx(interval)
    assert "exploratory" in words(result)


def test_family_shares_the_error_among_the_contrasts(tmp_path):
    play(study_of("clear", "same", seeds=LOOKS | {"family": True}), tmp_path)
    result = report(tmp_path)
    assert result.findings.differences["interval_level"].tolist() == pytest.approx([1 - 0.05 / 6] * 2)
    assert "in any of the 2 contrasts" in words(result)


def test_each_column_has_its_own_baseline_and_an_ensemble_its_own_count(tmp_path):
    def ensemble_is_steady(job):
        row = made_up(job)
        joint = 50.0 + (9 + job.seed / 10 if label_of(job) == "unsure" else 0)
        return row | {"val_acc/ensemble": 1.0, "test_acc/ensemble": joint}

    study = study_of("unsure", base={"method": "co_teaching"})
    study["axes"]["ensemble"] = [False, True]
    assert len(play(study, tmp_path, ensemble_is_steady)) == 24  # the two columns share their runs
    result = report(tmp_path)
    assert result.table["n"].tolist() == [12, 3, 12, 3]
    assert result.findings.differences["verdict"].tolist() == ["undecided", "better"]


def test_looks_follow_a_search_and_keep_its_winner(tmp_path):
    search = {"trials": 2, "space": {"optim.lr": {"choice": [0.01, 0.03]}}, "asha": None}
    study = study_of("clear", "later", search=search)
    total = plan_study(study, tmp_path).total
    assert (total.least.new_runs, total.new_runs) == (6 + 9, 6 + 36)
    finals = [job for job in play(study, tmp_path) if not job.search]
    assert len(finals) == 15 and {job.config.optim.lr for job in finals} == {0.03}
    assert verdicts(report(tmp_path)) == {"clear": ("better", 3), "later": ("worse", 6)}


def test_the_plan_s_range_narrows_as_contrasts_close(tmp_path):
    study = study_of("clear", "later")
    total = plan_study(study, tmp_path).total
    assert (total.least.epochs, total.epochs) == (9 * 4, 36 * 4)
    play(study_of("clear", "later", seeds=[0, 1, 2]), tmp_path)
    planned = plan_study(study, tmp_path)
    assert [cell.span(lambda each: each.new_runs) for cell in planned.cells.values()] == [
        "3 to 9",
        "0",
        "3 to 9",
    ]


def test_the_commands_plan_and_train_a_study_with_looks(tmp_path, monkeypatch):
    monkeypatch.setattr("study.preview.estimate_seconds", lambda plan, work: 120)
    base = {"data": {"limit": 400}, "noise": {"rate": 0}, "epochs": 3, "batch_size": 16}
    axes = {"v": {"base": {"optim.lr": 1e-9}, "learns": {}}}
    study = tiny_study(base, axes=axes, seeds={"looks": [3, 4]}, table={"baseline": {"v": "base"}})
    (file := tmp_path / "study.yaml").write_text(repr(study))
    printed = cli("plan", file, "--out", tmp_path).output
    assert "Runs: 0 cached, 6 to 8 new" in printed and "18 to 24 epochs" in printed
    assert "1.5 to 2.0 minutes" in printed
    result = run(study, tmp_path)
    assert verdicts(result) == {"learns": ("better", 3)} and len(result.runs) == 6


def test_an_encoder_that_follows_the_seed_is_counted_and_trained_for_each(tmp_path):
    study = study_of("clear", "later", base={"pretrain": {"epochs": 1, "seed": "Run"}})
    total = plan_study(study, tmp_path).total
    assert (total.least.new_encoders, total.new_encoders) == (3, 12)
    jobs = play(study, tmp_path)
    assert sorted(job.seed for job in jobs if not isinstance(job, RunJob)) == list(range(6))
    assert all(job.config.pretrain.seed == job.seed for job in jobs)
    assert "Each seed pretrains an encoder of its own" in words(report(tmp_path))
    # Seed 0 is the run that a study with one shared encoder has.
    shared = plan_study(study_of("clear", seeds=[0, 1], base={"pretrain": {"epochs": 1}}), tmp_path).total
    assert (shared.cached_runs, shared.new_runs, shared.new_encoders) == (2, 2, 0)


@pytest.mark.parametrize(("path", "encoders"), [("optim.lr", 1 + 3), ("pretrain.temperature", 2 + 3)])
@pytest.mark.parametrize("base", [{"pretrain.seed": "run"}, {"data.split_seed": "run"}])
def test_the_plan_foresees_the_encoders_of_a_search_and_of_each_seed(tmp_path, base, path, encoders):
    search = {"trials": 2, "space": {path: {"choice": [0.01, 0.03]}}, "asha": None}
    study = study_of("clear", seeds=[4, 5, 6], base=base | {"pretrain.epochs": 1}, search=search)
    total = plan_study(study, tmp_path).total
    jobs = play(study, tmp_path, lambda job: {"val_acc": 1.0, "test_acc": 1.0})
    assert total.new_encoders == sum(not isinstance(job, RunJob) for job in jobs) == encoders
    assert total.new_jobs == len(jobs)


def test_seeds_stay_a_list_for_programs(tmp_path):
    spec = load_study(study_of(), ["seeds.looks=[2, 5]"]).spec
    assert spec.seeds == spec.model_dump()["seeds"] == [0, 1, 2, 3, 4] and spec.seed_plan.margin == 1
    assert len(queue_for(study_of(seeds=[5, 9]), tmp_path)[0].cells[0].finals) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seeds={looks: 3}", "seeds.looks: expected the seeds at each look"),
        ("seeds={looks: [0, 1, 2]}", "seeds.looks: these are counts of seeds"),
        ("seeds={looks: [3, 3, 6]}", "must rise"),
        ("seeds={looks: []}", "seeds.looks"),
        ("seeds={looks: [3, 4000000000]}", "the limit is 10,000"),
        ("seeds={looks: [3, 9000]}", "runs in all"),
        ("seeds={margin: 1}", "seeds.looks: this is required"),
        ("seeds={looks: [3], margn: 1}", "did you mean 'margin'"),
        ("seeds.margin=0", "seeds.margin"),
        ("table.baseline={}", "table.baseline"),
        ("search={seed: 7}", "a seed of its own"),
        ("base.data.split_seed=each", "split_seed: expected a whole number from 0 up, or `run`"),
        ("base.pretrain={seed: -1}", "pretrain.seed: expected a whole number"),
    ],
)
def test_a_faulty_plan_is_refused(change, message):
    with pytest.raises(StudyError, match=message):
        load_study(study_of(), [change])
