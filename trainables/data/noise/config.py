"""The settings of a run's noise, in its labels and in its images."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ...config import Config, InputError, file_bytes, match_name
from ...plugins.settings import Interface, Pluggable
from ..catalog import CLASS_MAPS, DatasetInfo

Share = Annotated[float, Field(ge=0, le=1)]
Kind = Literal["none", "symmetric", "asymmetric", "pair", "instance", "matrix", "gaussian", "file"]

_FIELDS = {
    "none": set(),
    "symmetric": {"rate", "includes_true_class"},
    "asymmetric": {"rate", "map"},
    "pair": {"rate"},
    "instance": {"rate", "std"},
    "matrix": {"matrix"},
    "gaussian": {"sigma"},
    "file": {"path", "key"},
}
_EXAMPLES = {"rate": "0.4", "matrix": "[[0.9, 0.1], [0.3, 0.7]]", "sigma": "1", "path": "CIFAR-10_human.pt"}
_ROUNDING = 0.011  # lets a row of 0.33, 0.33 and 0.33 count as summing to 1


class Outliers(Config):
    """Training images added from another data set, under random labels."""

    dataset: Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100"]
    """The data set that they are taken from."""
    count: int = Field(ge=0)
    """How many images are added."""
    root: str | None = None
    """A folder with its files."""


class NoiseConfig(Pluggable):
    interface: ClassVar[Interface] = Interface(
        "kind",
        "flip",
        ("labels", "classes", "rate", "generator"),
        built_in_only=("includes_true_class", "map", "matrix", "std", "sigma", "path", "key"),
    )

    kind: Kind = "none"
    """How labels are changed. A plug-in is named as `"file.py:function"`."""
    rate: Share = 0.0
    """For `symmetric`, `asymmetric`, `pair`, `instance` and plug-ins: the share of labels drawn anew."""
    includes_true_class: bool = True
    """For `symmetric`: whether a label can be redrawn as itself."""
    map: str | tuple[tuple[int, int], ...] | None = None
    """For `asymmetric`: a map's name, or your own as in `{9: 1, 2: 0}`; by default the data set's."""
    matrix: tuple[tuple[Share, ...], ...] = ()
    """For `matrix`: a row of probabilities for each true class."""
    std: float = Field(0.1, gt=0, le=1)
    """For `instance`: the standard deviation of each image's own noise rate around `rate`."""
    sigma: float = Field(0.0, ge=0)
    """For `gaussian`: σ. Each entry of a one-hot label gets noise of variance σ²/K, for K classes."""
    path: str | None = None
    """For `file`: the label file."""
    key: str | None = None
    """For `file`: which set of labels to use, if the file holds several."""
    outliers: Outliers | None = None
    """Images from another set, added to training under random labels. They count as wrong labels."""
    corruption: Share = 0.0
    """The share of training and validation images that get Gaussian noise, motion blur, fog or snow."""

    @field_validator("rate", mode="before")
    @classmethod
    def _is_a_share(cls, rate: Any) -> Any:
        if str(rate).endswith("%") or (isinstance(rate, int | float) and rate > 1):
            raise InputError(f"{rate} is not a share from 0 to 1; write 0.4 for 40%")
        return rate

    @field_validator("map", mode="before")
    @classmethod
    def _is_a_name_or_pairs(cls, typed: Any) -> Any:
        if cls.own_settings is not None:
            return typed
        if typed is None or isinstance(typed, str):
            return typed and match_name(typed, CLASS_MAPS)
        try:
            pairs = typed.items() if isinstance(typed, dict) else typed
            moves = sorted((int(str(true)), int(str(given))) for true, given in pairs)
        except (TypeError, ValueError):
            raise InputError("expected a map's name, or class numbers as in {9: 1, 2: 0}") from None
        if len(dict(moves)) < len(moves):
            raise InputError("a class is moved twice")
        if all(true == given for true, given in moves):
            raise InputError("the map moves no class")
        return tuple(move for move in moves if move[0] != move[1])

    @field_validator("matrix")
    @classmethod
    def _rows_sum_to_one(cls, matrix: tuple[tuple[float, ...], ...]) -> tuple[tuple[float, ...], ...]:
        for number, row in enumerate(matrix if cls.own_settings is None else ()):
            if abs(sum(row) - 1) > _ROUNDING:
                raise InputError(
                    f"row {number} sums to {sum(row):g}, not 1; each row belongs to a true class"
                )
        return matrix

    @model_validator(mode="after")
    def _kind_and_amount_come_together(self) -> Self:
        if self.plugin:
            if "rate" not in self.model_fields_set:
                raise InputError(f"{self.shown_name} needs a rate, such as `rate: 0.4`")
            return self
        typed, own = self.model_fields_set, _FIELDS[self.kind]
        for name, example in _EXAMPLES.items():
            if name in own and (name not in typed or getattr(self, name) is None):
                raise InputError(f"{self.kind} noise needs a {name}, such as `{name}: {example}`")
            if name not in own and getattr(self, name):
                if "kind" not in typed:
                    kinds = [kind for kind, fields in _FIELDS.items() if name in fields]
                    raise InputError(f"a noise {name} needs a kind: {', '.join(kinds)}")
                if self.kind != "none":
                    raise InputError(f"{self.kind} noise takes no {name}")
        return self

    def check_suits(self, info: DatasetInfo) -> None:
        classes = info.classes
        if self.kind == "matrix" and {len(self.matrix), *map(len, self.matrix)} != {classes}:
            raise InputError(
                f"the data has {classes} classes, so the matrix needs {classes} rows of {classes}"
            )
        if self.kind != "asymmetric":
            return
        if not (moves := self.moves(info)):
            raise InputError("this data set has no class map; give one, as in `map: {9: 1, 2: 0}`")
        if isinstance(self.map, str) and CLASS_MAPS[self.map][0] != classes:
            raise InputError(f"the map '{self.map}' is for {CLASS_MAPS[self.map][0]} classes, not {classes}")
        if not {*moves, *moves.values()} <= set(range(classes)):
            raise InputError(f"the map names a class outside 0 to {classes - 1}")

    def moves(self, info: DatasetInfo) -> dict[int, int]:
        """Returns the label that each true class is moved to, for asymmetric and pair noise."""
        if self.kind == "pair":
            return {label: (label + 1) % info.classes for label in range(info.classes)}
        chosen = self.map or info.class_map
        return CLASS_MAPS[chosen][1] if isinstance(chosen, str) else dict(chosen or ())

    @property
    def changes_labels(self) -> bool:
        if self.plugin:  # only it knows what it does at a rate of 0
            return True
        return any(getattr(self, name) for name in _FIELDS[self.kind] & _EXAMPLES.keys())

    @property
    def is_synthetic(self) -> bool:
        """Whether each seed draws wrong labels of its own."""
        return self.changes_labels and self.kind != "file"

    @property
    def added_images(self) -> int:
        return self.outliers.count if self.outliers else 0

    def unused_fields(self) -> set[str]:
        """Returns the settings that have no effect under this kind, which keys leave out."""
        of_labels = {"kind"}.union(*_FIELDS.values())
        used = {"kind", *_FIELDS.get(self.kind, of_labels)} if self.changes_labels else set()
        return of_labels - used | {"outliers.root" if self.added_images else "outliers"}

    def plugin_identity(self) -> dict[str, str]:
        """A file that the plug-in is given as `path` counts by its content."""
        identity = super().plugin_identity()
        if self.plugin and self.key is not None:  # keys leave out the built-in setting of that name
            identity["own_key"] = repr(self.key)
        if self.plugin and self.path and not Path(self.path).is_dir():
            identity["path"] = hashlib.sha256(file_bytes(self.path)).hexdigest()[:32]
        return identity

    def _kind_in_words(self) -> str:
        if self.plugin:
            return f"drawn by {self.shown_name}"
        others = "all" if self.includes_true_class else "the other"
        moved = "to a similar class" if self.map is None else "by the study's map"
        if isinstance(self.map, str):
            moved = f"by the map '{self.map}'"
        file = Path(self.path or "").name
        words = {
            "symmetric": f"symmetric, redrawn from {others} classes",
            "asymmetric": f"asymmetric, moved {moved}",
            "pair": "pair flips, moved to the next class",
            "instance": "instance-dependent",
            "matrix": "drawn from a transition matrix",
            "file": f"from {file}, {self.key}" if self.key else f"from {file}",
            "gaussian": f"Gaussian on one-hot labels, σ = {self.sigma:g}",
        }
        return words[self.kind]

    def describe(self) -> str:
        """Returns the kind of noise in words, for a caption. One rate means different things under each."""
        parts = [self._kind_in_words()] if self.changes_labels else []
        if self.outliers and self.added_images:
            parts.append(f"{self.added_images:,} added {self.outliers.dataset} images")
        if self.corruption:
            parts.append(f"corruption of {100 * self.corruption:g}% of the images")
        return ", plus ".join(parts) or "none"
