"""A user's Dataset gives the pixels that it holds, once, or a message that names the cause."""

import numpy as np
import pytest
from image_files import inputs_of, sides_of
from support import data_config, stand_in

from trainables.config import InputError
from trainables.data.cache import one_command

IMAGES, LABELS = stand_in(24, 12, 3, 3, seed=0)
SOURCE = """
import random
from pathlib import Path
import numpy as np, torch
from PIL import Image

Y = np.load(Path(__file__).with_name("y.npy"))

class Mine(torch.utils.data.Dataset):
    def __init__(self, split):
        self.x, self.y = np.load(Path(__file__).with_name("x.npy")), Y.copy()
        {setup}

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        print(index)
        x, y = self.x[index], int(self.y[index])
        return {item}

def load(split):
    return {splits}
"""


def config_for(folder, item="x, y", setup="", splits="Mine(split) if split == 'train' else None", **settings):
    np.save(folder / "x.npy", IMAGES)
    np.save(folder / "y.npy", LABELS)
    (folder / "my.py").write_text(SOURCE.format(item=item, setup=setup, splits=splits))
    return data_config(dataset=f"{folder}/my.py:load", **settings)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("x, y", IMAGES),
        ("Image.fromarray(x), np.int64(y)", IMAGES),
        ("Image.fromarray(x).convert('RGBA'), str(y)", IMAGES),
        ("torch.tensor(x).permute(2, 0, 1) / 255, torch.tensor(y)", IMAGES),
        ("[torch.tensor(x).permute(2, 0, 1).long(), np.array([y])]", IMAGES),
        ("{'image': x / 255, 'label': float(y), 'id': index}", IMAGES),
        ("x[..., 0], y", IMAGES[..., :1]),
        ("torch.tensor(x[None, ..., 0]), y", IMAGES[..., :1]),
        ("np.pad(x, [(0, 0), (2, 2), (0, 0)]), y", IMAGES),
        (
            "x if index == 1 else x[..., 0], y",
            np.where(np.arange(24)[:, None, None, None] == 1, IMAGES, IMAGES[..., :1]),
        ),
    ],
)
def test_every_form_of_an_item_gives_the_same_pixels_and_labels(tmp_path, item, expected):
    train = config_for(tmp_path, item, fit="crop").find_examples()
    np.testing.assert_array_equal(inputs_of(train), expected)
    np.testing.assert_array_equal(train.labels, LABELS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"item": "x / 128 - 1, y"}, "item 0 of .* leave Normalize out"),
        ({"item": "x.astype(float), y"}, "floats from 0 to 1"),
        ({"item": "x, y, index"}, r"a pair \(image, label\), not 3 values"),
        ({"item": "x, np.eye(3)[y]"}, "one-hot"),
        ({"item": "x, y / 2"}, "needs a whole number or a name"),
        ({"item": "x.ravel(), y"}, "dataset: arrays"),
        ({"item": "'a.png', y"}, "of type str"),
        ({"item": "x, [y][index // 23]"}, r"item 23 of .*IndexError(?s:.*)my.py, line 20, in __getitem__"),
        ({"item": "x, 1"}, '"train": training needs at least 2 classes, and has 1'),
        ({"splits": "None"}, 'no images for "train"'),
        ({"splits": "iter(Mine(split))"}, "has a length"),
        ({"splits": "Mine(split)", "setup": "self.x //= 1 + (split == 'train')"}, '"validation" and "test"'),
        (
            {"splits": "Mine(split)", "setup": "self.x //= len(split); self.y += split == 'test'"},
            '"test": no training example has the label',
        ),
        (
            {"splits": "Mine(split)", "setup": "self.x //= len(split); self.classes = ['a', 'b', split]"},
            "equal numbers",
        ),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        config_for(tmp_path, **changes).find_examples()


@pytest.mark.parametrize(
    ("setup", "names"),
    [
        ("self.classes = ['z', 'b', 'a']", ("z", "b", "a")),
        ("self.classes = ['z', 'b', 'a', 'c']", ("0", "1", "2")),
        ("self.classes, self.target_transform = ['z', 'b', 'a'], abs", ("0", "1", "2")),
    ],
)
def test_classes_get_the_dataset_s_names_only_if_those_surely_fit(tmp_path, setup, names):
    assert config_for(tmp_path, setup=setup).find_examples().info.names == names


def test_each_command_reads_it_once(tmp_path, capsys):
    config = config_for(tmp_path)
    with one_command():
        first = config.find_examples()
        assert len(set(capsys.readouterr().out.split())) == 24 and not first.notes
        assert config.model_copy(update={"validation": 0.5}).find_examples().fingerprint == first.fingerprint
        assert capsys.readouterr().out == ""
    assert config.find_examples().fingerprint == first.fingerprint
    np.save(tmp_path / "y.npy", LABELS[::-1])
    np.testing.assert_array_equal(config.find_examples().given, LABELS[::-1])
    (tmp_path / "x.npy").unlink()
    with pytest.raises(InputError, match="FileNotFoundError"):
        config.find_examples()


@pytest.mark.parametrize("draw", ["torch.rand(1)", "np.random.rand()", "random.random()"])
def test_random_transforms_are_frozen_alike_on_every_machine_with_a_warning(tmp_path, monkeypatch, draw):
    config = config_for(tmp_path, f"x[::-1] if {draw} < 0.5 else x, y")
    first = config.find_examples()
    monkeypatch.setenv("NOISESTUDY_CACHE", str(tmp_path / "another"))
    assert config.find_examples().fingerprint == first.fingerprint
    assert "one draw serves every epoch" in first.notes[0]


def test_the_stored_size_changes_no_side(tmp_path):
    own, smaller = (config_for(tmp_path, split_by="content", validation=0.4, size=size) for size in (None, 8))
    assert sides_of(own) == sides_of(smaller) and smaller.find_examples().info.shape == (3, 8, 8)


def test_a_random_split_gives_disjoint_splits(tmp_path):
    splits = (
        "torch.utils.data.random_split(Mine(split), [16, 4, 4])[['train', 'validation', 'test'].index(split)]"
    )
    data = config_for(tmp_path, splits=splits).find_examples()
    assert len(np.unique(data.inputs[data.row], axis=0)) == 24 and np.bincount(data.split).tolist() == [
        16,
        4,
        4,
    ]
