"""mini-WebVision and Clothing1M, from their official list files."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from ..config import InputError, refusing
from .built_in import official_root
from .files.source import ImageFiles
from .files.walk import images_below
from .listing import Entry, Listing

_CLOTHES = "T-shirt Shirt Knitwear Chiffon Sweater Hoodie Windbreaker Jacket Downcoat Suit Shawl "
_CLOTHES += "Dress Vest Underwear"
_CENTRAL_SQUARE = (
    "training and testing see only each image's central square, whereas the papers' loaders train on "
    "crops of the whole picture"
)


class _WebSet(ImageFiles):
    is_official: ClassVar[bool] = True
    list_file: ClassVar[str]

    @property
    def files_root(self) -> Path:
        return official_root(self)

    def input_stamp(self) -> str | None:
        return super().input_stamp() if (self.files_root / self.list_file).is_file() else None

    def download_files(self) -> None:
        raise InputError(
            f"{self.dataset} is not in {self.files_root}, and cannot be downloaded for you. "
            f"Point data.root at the folder that holds {self.list_file}"
        )

    def _listing(self, entries: list[Entry], classes: list[str]) -> Listing:
        return Listing(self.files_root, entries, classes, [_CENTRAL_SQUARE] if self.fit == "crop" else [])


class WebVision(_WebSet):
    list_file: ClassVar[str] = "info/train_filelist_google.txt"

    def list_files(self) -> Listing:
        """Lists the first 50 classes of the Google images. The clean validation images are the test set."""
        root, count, folders = self.files_root, self.info.classes, ("val_images_256", "val_images")
        tests = next((name for name in folders if (root / name).is_dir()), folders[0])
        train, test = _labelled(root / self.list_file), _labelled(root / "info/val_filelist.txt")
        entries = [Entry(path, "train", str(n)) for path, n in train if n < count]
        entries += [Entry(f"{tests}/{path}", "test", str(n), str(n)) for path, n in test if n < count]
        if self.second_test and self.second_test.dataset == "imagenet":
            folder = Path(self.second_test.root or root / "imagenet").absolute()
            if not (found := list(_imagenet(folder, root, count))):
                raise InputError(f"{folder} holds no ImageNet validation image of the first {count} classes")
            entries += [Entry(str(path), "second", str(n), str(n)) for path, n in found]
        return self._listing(entries, list(map(str, range(count))))


class Clothing1M(_WebSet):
    list_file: ClassVar[str] = "noisy_train_key_list.txt"

    def list_files(self) -> Listing:
        """Leaves out the clean validation list, because nothing may choose by true labels."""
        root, classes, entries = self.files_root, _CLOTHES.split(), []
        prefix = "" if (root / "images").is_dir() else "images/"  # the archives also unpack without it
        for split, kind in {"train": "noisy", "test": "clean"}.items():
            labels = dict(_labelled(file := root / f"{kind}_label_kv.txt"))
            for path in _lines(root / f"{kind}_{split}_key_list.txt"):
                if labels.get(path, len(classes)) >= len(classes):
                    raise InputError(f"{file} has no class below {len(classes)} for {path}")
                label = classes[labels[path]]
                truth = label if kind == "clean" else None
                entries.append(Entry(path.removeprefix(prefix), split, label, truth))
        return self._listing(entries, classes)


def _lines(file: Path) -> Iterator[str]:
    with refusing(f"cannot read {file}"):
        return filter(None, map(str.strip, file.read_text(encoding="utf-8-sig").splitlines()))


def _labelled(file: Path) -> Iterator[tuple[str, int]]:
    for line in _lines(file):
        *path, label = line.rsplit(maxsplit=1)
        if not path or not label.isdecimal():
            raise InputError(f"{file}: expected a path and a class number, not {line!r:.80}")
        yield path[0], int(label)


def _imagenet(folder: Path, root: Path, count: int) -> Iterator[tuple[Path, int]]:
    """Yields ImageNet's validation images, from a list file or from folders named by number or synset."""
    images = folder / "val" if (folder / "val").is_dir() else folder
    if (folder / "imagenet_val.txt").is_file():
        yield from ((images / path, n) for path, n in _labelled(folder / "imagenet_val.txt") if n < count)
        return
    names = list(map(str, range(count)))
    if not (images / "0").is_dir():
        names = [line.split()[0] for line in _lines(root / "info/synsets.txt")][:count]
    for number, name in enumerate(names):
        yield from ((images / name / path, number) for path in images_below(images / name))
