"""The papers' claims about accuracy. A recipe's looks decide each."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from analysis import Contrast, Findings, Outcomes, decide
from study import load_study

from .kept import findings_of
from .markdown import interval, table, verdict


class Claim(NamedTuple):
    """That one label of an axis beats another, on average over the cells that `where` leaves."""

    words: str
    axis: str
    better: str
    worse: str
    where: Mapping[str, str] = {}


_PRETRAINING = ("start", "SimCLR", "scratch")
_NOISES = {"sym 20": "symmetric 20%", "sym 80": "symmetric 80%", "asym 40": "asymmetric 40%"}
_HEADS = {
    "probe": "Ridge probe",
    "gce": "GCE",
    "elr": "ELR",
    "co_teaching": "Co-teaching",
    "dividemix": "DivideMix",
}

CLAIMS = {
    "fashion-mnist": [
        claim
        for noise, words in _NOISES.items()
        for claim in [
            Claim(f"SimCLR helps at {words}, over the four methods", *_PRETRAINING, {"noise": noise}),
            *(
                Claim(f"It helps {name} at {words}", *_PRETRAINING, {"noise": noise, "method": name.lower()})
                for name in ("CE", "Mixup", "ELR", "CRUST")
            ),
        ]
    ],
    "fashion-network": [
        Claim(f"Width 2 beats width 0.5 at {_NOISES[noise]}", "network.width", "2", "0.5", {"noise": noise})
        for noise in ("sym 80", "asym 40")
    ],
    "encoder-spectra": [
        Claim(f"At 80% noise the probe does better on {words}", "start", better, worse, {"noise.rate": "0.8"})
        for words, better, worse in [
            ("SimCLR's encoder than on a random one", "SimCLR", "random"),
            ("DINOv2 than on SimCLR's", "DINOv2", "SimCLR"),
        ]
    ],
    "fashion-rrl": [
        Claim(f"{words}, in {epochs} epochs", "variant", better, worse, {"epochs": epochs})
        for epochs in ("12", "24")
        for words, better, worse in [
            ("RRL beats CE", "RRL", "CE"),
            *((f"{loss} helps", "RRL", f"without {loss}") for loss in ("L_pc_mix", "L_cc", "L_recon")),
            ("Co-training helps", "co-training", "RRL"),
            ("The ensemble adds to it", "co-training + ensemble", "co-training"),
        ]
    ],
    "cifar10n-features": [
        Claim(f"{name} beats CE on {labels}", "method", method, "ce", {"labels": labels})
        for method, name in _HEADS.items()
        for labels in ("aggre", "random1", "worst", "symmetric 80%")
    ],
    "cifar10n": [
        Claim("ELR beats CE", "variant", "ELR", "CE"),
        Claim("SimCLR helps ELR", "variant", "SimCLR + ELR", "ELR"),
        Claim("SimCLR helps the probe", "variant", "SimCLR + probe", "probe"),
    ],
}


def outcomes_of(findings: Findings, claim: Claim, label: str) -> Outcomes:
    """Returns the mean over the claim's cells with this label, for each seed that all of them have."""
    wanted = findings.design.cells_with({**claim.where, claim.axis: label})
    cells = [findings.outcomes[cell] for cell in wanted]
    scores, evidence = {}, {}
    for seed in set(cells[0].scores).intersection(*(each.scores for each in cells)):
        scores[seed] = fmean(each.scores[seed] for each in cells)
        swings = np.mean([each.evidence[seed].swings for each in cells], axis=0)
        evidence[seed] = cells[0].evidence[seed]._replace(swings=swings.tolist())
    return Outcomes(scores, evidence=evidence)


def judged(recipe: str, metric: str = "selected") -> dict[str, Contrast]:
    """Returns each claim in words, with its contrast. By default that is at the epoch that a user gets."""
    kept, plan = findings_of(recipe), load_study(recipe).spec.seed_plan
    assert plan and kept.runs["status"].eq("done").all()
    findings, contrasts = Findings(kept.runs, replace(kept.design, metric=metric)), {}
    for claim in CLAIMS[recipe]:
        better, worse = (outcomes_of(findings, claim, each) for each in (claim.better, claim.worse))
        contrasts[claim.words] = decide(better, worse, plan.looks, plan.margin)
    return contrasts


def overview(recipe: str) -> str:
    """Returns a row for each claim. Where the recipe's table shows the last epoch too, so does this."""
    header = ["Claim", "Gain", "Seeds", "Verdict"]
    rows = [[words, interval(each), str(each.n), verdict(each)] for words, each in judged(recipe).items()]
    if "last" in (findings_of(recipe).design.metric, *findings_of(recipe).design.extras):
        header += ["Gain at the last epoch", "Its verdict"]
        for row, last in zip(rows, judged(recipe, "last").values(), strict=True):
            row += [interval(last), verdict(last)]
    return table(header, rows)
