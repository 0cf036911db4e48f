"""`data.split_seed` draws another split, and with `run` each seed's own."""

import numpy as np
import pytest
from image_files import sides_of
from support import CPU, data_config, run, tiny_config, tiny_study

from study import StudyError, plan_study
from trainables.data.load import load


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


def test_by_content_an_image_s_side_still_depends_on_itself_alone(tmp_path):
    x, found = np.random.default_rng(0).normal(size=(400, 8)), []
    for count in (400, 100):
        np.savez(tmp_path / "x.npz", x=x[:count], y=np.arange(count) % 2)
        found.append(
            sides_of(
                data_config(dataset="arrays", path=str(tmp_path / "x.npz"), split_by="content", split_seed=3)
            )
        )
    assert found[1].items() < found[0].items()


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
