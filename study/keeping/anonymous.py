"""Takes the author's folders, user names and hosts out of text. All of a bundle passes through it."""

import io
import os
import re
import tokenize
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

# These name no one, and are ordinary words of a report or a traceback.
_COMMON_NAMES = {"root", "user", "admin", "ubuntu", "runner", "ray", "localhost", "local", "python", "torch"}
_COMMON_NAMES |= {"cpu", "gpu", "cuda", "data", "train", "val", "test", "final", "search", "done", "study"}
_SHORTEST_NAME = 3
_HOMES = ("home", "Users")
_WORD = r"""[^\s/\\"'`:,;()<>\[\]{}]+"""
_STEP = rf"/(?:(?:{_WORD}(?<!\.) ){{1,3}}{_WORD}(?=/)|{_WORD})"  # a folder's name may have spaces
_START = r"(?:(?<![\w./~$}\])-])|(?<=\\n))"
_ADDRESS = re.compile(r"(?<![\w.=])(\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)")
_TEXT_TOKENS = ("COMMENT", "STRING", "FSTRING_MIDDLE")


def users_in(paths: Iterable[str]) -> set[str]:
    """Returns the owners of the home folders that these paths lie in."""
    found = (re.search(rf"/(?:{'|'.join(_HOMES)})/([^/]+)", path) for path in paths)
    return {each[1] for each in found if each}


class Anonymiser:
    """Gives each absolute path a place below the bundle, and each user and host a number.

    `places` are paths whose place is settled. `paths` are known to be paths, however odd they look.
    `labels` are the only keys of a mapping that may hold a name. A name among `words` is not replaced.
    """

    def __init__(
        self,
        places: Mapping[str, str],
        paths: Iterable[str],
        names: Iterable[str],
        labels: Collection[str],
        words: Collection[str] = (),
    ) -> None:
        self._places, self._labels = dict(places), labels
        self._numbers: dict[str, int] = {}
        for path in sorted(paths, key=lambda each: (len(each), each)):
            self._places[path] = self._place(path)
        folders = {
            str(each) for path in self._places if path.startswith("/") for each in PurePosixPath(path).parents
        }
        self._known = {*self._places, *(each for each in folders if each.count("/") > 1)}
        known = _any_of(each for each in self._known if each.startswith("/"))
        plugins = _any_of(each for each in places if not each.startswith("/"))
        self._path = re.compile(
            rf"{_START}(?:(?:file://)?(?:{known})(?![\w-]|\.\w)(?:{_STEP})*|(?:{plugins})(?=:\w)"
            rf"|(?:file://|s3:/)?(?:{_STEP}){{2,}})"
        )
        own = sorted(each for each in set(names) - _COMMON_NAMES if len(each) >= _SHORTEST_NAME)
        self._aliases = {name: f"anonymous{number}" for number, name in enumerate(own, 1)}
        self._aliases |= {name: name for name in own if name in words}
        self._name = re.compile(rf"(?<![^\W_])(?:{_any_of(own)})(?![^\W_])")

    def text(self, text: str) -> str:
        text = self.without_names(self._without_paths(text))
        return _ADDRESS.sub("0.0.0.0", text) if " " in text else text  # a class may be called 1.2.3.4

    def without_names(self, text: str) -> str:
        return self._name.sub(lambda found: self._aliases[found[0]], text)

    def names_in(self, text: str) -> set[str]:
        """Returns the names that the text holds, in upper or lower case."""
        return set(re.findall(self._name.pattern, text, re.IGNORECASE))

    def tree(self, tree: Any) -> Any:
        """Returns a parsed record with `text` applied to each text in it."""
        if isinstance(tree, dict):
            return {self._key(key): self.tree(value) for key, value in tree.items()}
        if isinstance(tree, list | tuple):
            return [self.tree(value) for value in tree]
        return self.text(tree) if isinstance(tree, str) else tree

    def code(self, source: bytes) -> bytes:
        """Returns Python source in which only comments and strings have changed."""
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        text = source.decode(encoding)
        starts = [0, *(found.end() for found in re.finditer("\n", text))]
        for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
            if tokenize.tok_name[token.type] in _TEXT_TOKENS:
                start, end = (starts[line - 1] + column for line, column in (token.start, token.end))
                new = self._without_paths(text[start:end], is_code=token.type != tokenize.COMMENT)
                text = text[:start] + self.without_names(new) + text[end:]
        return text.encode(encoding)

    def _key(self, key: Any) -> Any:
        if not isinstance(key, str):
            return key
        return self.text(key) if key in self._labels or "/" in key else self._without_paths(key)

    def _without_paths(self, text: str, is_code: bool = False) -> str:
        def replacement(found: re.Match[str]) -> str:
            path = found[0].removeprefix("file://")
            return self._place(path) if self._is_a_place(path, is_code) else found[0]

        return self._path.sub(replacement, text)

    def _is_a_place(self, path: str, is_code: bool) -> bool:
        """Tells a path from a class such as `/m/01g317`, and in code from an ending such as `/train/x`."""
        if not path.startswith("/"):
            return path.startswith("s3:") or not is_code
        _, top, *rest = path.split("/")
        if top == "dev" or path == "/usr/bin/env":
            return False
        start = "/".join(["", top, *rest[:1]])
        is_known = top in _HOMES or not self._known.isdisjoint([start, f"/{top}"])
        return is_known or os.path.exists(start) or (len(top) > 1 and not is_code)  # noqa: PTH110 (any text)

    def _place(self, path: str) -> str:
        """Returns a path below a settled one as it lies there. Of any other it keeps only the last name."""
        start = path
        while start:
            if start in self._places:
                return self._places[start] + path.removeprefix(start)
            start = start.rpartition("/")[0]
        folder, _, name = path.rstrip("/").rpartition("/")
        number = self._numbers.setdefault(folder, len(self._numbers) + 1)
        is_home = folder.rpartition("/")[2] in _HOMES
        return f"./elsewhere/{number}/{'home' if is_home else name}"


def _any_of(texts: Iterable[str]) -> str:
    """Returns a pattern for the longest of these texts."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
