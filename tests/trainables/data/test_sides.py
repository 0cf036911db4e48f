"""With `split_by: content`, an image's side depends on nothing but the image."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from image_files import save, sides_of, stripes, write_stripes
from support import CPU, data_config

from study import StudyError, plan_study
from trainables.data.examples import Side
from trainables.data.load import load
from trainables.data.noise.config import NoiseConfig
from trainables.data.splitting import by_content


def test_each_image_keeps_its_side_through_edits_and_copies_share_one(tmp_path):
    def sides(**settings):
        config = data_config(dataset="folder", root=str(tmp_path), split_by="content", **settings)
        return {path[2:-4]: side for path, side in sides_of(config).items()}

    rows = write_stripes(tmp_path, numbers=range(15))
    before = sides()
    assert set(before.values()) == {Side.TRAIN, Side.VALIDATION, Side.TEST}
    (tmp_path / "a/0_0.png").rename(tmp_path / "d/0_0.png")
    (tmp_path / "a/0_1.png").unlink()
    del before["0_1"]
    save(tmp_path / "a/!new.png", stripes(0, 99))
    for path, _ in rows[30:]:
        shutil.copy(tmp_path / path, tmp_path / f"b/copy of {path[2:]}")
    after = sides(size=12)
    assert before.items() <= after.items()
    assert all(after[f"copy of {path[2:-4]}"] == before[path[2:-4]] for path, _ in rows[30:])


@given(st.integers(0, 2**31), st.floats(0, 0.9), st.booleans(), st.none() | st.integers(2, 3000))
def test_the_sides_are_disjoint_near_their_shares_and_blind_to_the_other_images(seed, share, tests, limit):
    digests = np.random.default_rng(seed).integers(2**64, size=2000, dtype=np.uint64)
    shares = {Side.VALIDATION: share, Side.TEST: 0.1 * tests}
    whole, limited = by_content(digests, shares, None), by_content(digests, shares, limit)
    assert Side.UNUSED not in whole
    assert (whole == Side.VALIDATION).mean() == pytest.approx(share, abs=0.05)
    assert (whole == Side.TEST).mean() == pytest.approx(0.1 * tests, abs=0.03)
    is_kept = limited != Side.UNUSED
    assert is_kept.sum() == min(2000, limit or 2000) and np.array_equal(limited[is_kept], whole[is_kept])
    assert np.array_equal(by_content(digests[:500:-1], shares, None), whole[:500:-1])


def test_a_built_in_set_is_split_by_content_too():
    config = data_config(dataset="digits", split_by="content")
    data = config.find_examples()
    given, _ = load(data, config, NoiseConfig(), 0, CPU)
    by_position, _ = load(data, data_config(dataset="digits"), NoiseConfig(), 0, CPU)
    assert len(given.validation) == [*sides_of(config).values()].count(Side.VALIDATION)
    assert len(given.train) + len(given.validation) == 1347
    assert not torch.equal(given.validation.labels[:50], by_position.validation.labels[:50])


def test_too_few_images_for_a_test_side_are_refused(tmp_path):
    write_stripes(tmp_path / "data", numbers=[0])
    data = {"dataset": "folder", "root": str(tmp_path / "data"), "split_by": "content"}
    with pytest.raises(StudyError, match="no test image can be held out"):
        plan_study({"name": "x", "base": {"data": data}}, tmp_path / "out")
