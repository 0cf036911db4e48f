"""An ensemble's members train as each would alone."""

import pytest
from support import MemoryJournal, tiny_loop


def test_each_member_s_gradient_is_clipped_by_its_own_length():
    settings = {"epochs": 2, "optim": {"lr": 0.5, "clip": 0.05}}
    alone, first = (
        [row["test_ece"] for row in tiny_loop(ensemble=each, **settings).run(MemoryJournal()).curves]
        for each in (False, True)
    )
    assert first == pytest.approx(alone)
