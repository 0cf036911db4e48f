"""`data.split_seed` draws another split, and with `run` each seed's own."""

import numpy as np
import pytest
from support import CPU, run, tiny_config, tiny_study

from study import StudyError, plan_study
from trainables.data.load import load
from trainables.data.splitting import by_content


@pytest.mark.parametrize("split_by", ["position", "content"])
def test_each_seed_holds_out_other_images_and_seed_0_the_usual_ones(split_by):
    def sides(seed, split_seed):
        config = tiny_config(data={"split_by": split_by, "split_seed": split_seed, "limit": 1347})
        given, _ = load(config.data.find_examples(), config.data, config.noise, seed, CPU)
        return [{image.numpy().tobytes() for batch in split.in_order() for image in batch} for split in given]

    (train, validation), (_, other) = sides(1, "run"), sides(2, "run")
    assert not train & validation and len(train | validation) == 1347
    assert 0.15 < len(validation & other) / len(validation) < 0.35  # independent draws share a quarter
    assert sides(0, "run") == sides(2, 0) and sides(2, "run") == sides(5, 2)


def test_by_content_an_image_s_side_still_depends_on_itself_alone():
    digests = np.random.default_rng(0).integers(0, 2**64, 2000, np.uint64)
    whole, part = (by_content(each, 0.2, True, None, seed=3) for each in (digests, digests[:500]))
    assert all(np.array_equal(side[side < 500], fewer) for side, fewer in zip(whole, part, strict=True))


@pytest.mark.usefixtures("no_plots")
def test_without_a_test_split_the_caption_says_that_it_moves_and_a_search_is_refused(tmp_path):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "x.npz", x=random.normal(size=(100, 4)), y=np.arange(100) % 2)
    data = {"dataset": "arrays", "path": str(tmp_path / "x.npz"), "split_seed": "run"}
    study = tiny_study(seeds=[0, 1]) | {"base": {"data": data, "method": "probe"}}
    result = run(study, tmp_path)
    assert result.complete and "holds out other validation and test data" in " ".join(result.text.split())
    with pytest.raises(StudyError, match="the search would choose by their labels"):
        plan_study(study | {"base": {"data": data}, "search": {"trials": 2}}, tmp_path)
