"""Finds a published model's files: in a local folder, in the Hugging Face cache, or else on the Hub.

The Hub is asked only for a file that the cache lacks, so a model stays at the version first downloaded.
"""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..config import InputError, file_bytes, refusing

CONFIG = "config.json"
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
CARD = "README.md"
_ADAPTER = "adapter_config.json"
# In the order in which the libraries prefer them. An index lists the shards of a large model.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_LIMITED = "The Hugging Face Hub limits the rate of requests; `hf auth login` or HF_TOKEN raises the limit."
_ID = re.compile(
    r"(?:hf[-_]hub:|(?:https?://)?(?:huggingface\.co|hf\.co)/)?(\w[\w.-]*/\w[\w.-]*(?:@\w[\w./-]*)?)/?",
    re.ASCII,
)


class HubUnreachableError(InputError):
    """A download failed for want of a connection. `cause` says so, without the remedy."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.cause} It needs a connection once; without one, copy the model's folder here and give "
            "its path as network.name"
        )


def hub_id(typed: str) -> str | None:
    """Returns `OWNER/MODEL[@REVISION]` if the text is that, timm's `hf-hub:` form or the page's address."""
    match = _ID.fullmatch(typed.strip())
    return match[1] if match else None


def is_folder(name: str) -> bool:
    return Path(name).is_absolute()


def read_json(file: Path) -> dict[str, Any]:
    with refusing(f"{file} is not valid JSON"):
        content = json.loads(file_bytes(file))
    if not isinstance(content, dict):
        raise InputError(f"{file} should hold a JSON object")
    return content


def settings_files(folder: Path) -> list[Path]:
    """Returns the files that, with the weights, decide a model's features."""
    return [folder / file for file in (CONFIG, *PROCESSORS) if (folder / file).is_file()]


def settings_texts(name: str) -> dict[str, str]:
    """Returns the text of those files, by their names."""
    return {file.name: file.read_text("utf-8") for file in settings_files(model_folder(name))}


def is_timm(folder: Path) -> bool:
    """Whether the model is in timm's format. transformers' configs have `architectures`, in the plural."""
    return "architecture" in read_json(folder / CONFIG)


def classifier_class(folder: Path) -> str:
    """Returns the name of transformers' class if the model was saved with a classifier, or else ""."""
    listed = read_json(folder / CONFIG).get("architectures")
    names = map(str, listed if isinstance(listed, list) else [])
    return next((name for name in names if "ForImageClassification" in name), "")


def adapter_refusal(name: str) -> InputError:
    return InputError(
        f"{name} has an adapter of peft, which is not applied here. Merge it into its base model with "
        "peft.PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(FOLDER), save the "
        "image processor there too, and name that new folder"
    )


def model_folder(name: str) -> Path:
    """Returns the folder with the model's settings. It downloads those if need be, but no weights."""
    if is_folder(name) and not Path(name).is_dir():
        hint = "; give a file of weights as network.weights" if Path(name).exists() else ""
        raise InputError(f"there is no folder {name}{hint}")
    revision = name.partition("@")[2] or None
    if not (config := _fetch(name, CONFIG, revision)):
        if _fetch(name, _ADAPTER, revision):
            raise adapter_refusal(name)
        raise InputError(f"{name} has no {CONFIG}, so it is in neither transformers' nor timm's format")
    folder = config.parent
    if not (is_timm(folder) or any((folder / file).is_file() for file in PROCESSORS)):
        _fetch_first(name, PROCESSORS, folder)
    return folder


def present_weights(folder: Path) -> list[Path]:
    """Returns the files that hold the weights, or none unless all of them are there."""
    first = next((folder / file for file in _WEIGHTS if (folder / file).is_file()), None)
    files = [folder / file for file in _shards(first)] if first else []
    return files if all(file.is_file() for file in files) else []


def fetch_weights(name: str) -> list[Path]:
    """Returns the files that hold the weights, and first downloads them if they are missing.

    It refuses a model with an adapter, since those weights alone would give other features.
    """
    folder = model_folder(name)
    if not present_weights(folder) and not _fetch(name, _ADAPTER, folder.name):
        _fetch(name, CARD, folder.name)
        first = _fetch_first(name, _WEIGHTS, folder)
        for file in _shards(first) if first else []:
            _fetch(name, file, folder.name)
    if (folder / _ADAPTER).is_file():
        raise adapter_refusal(name)
    if files := present_weights(folder):
        return files
    raise InputError(
        f"{name} has no weights: it needs model.safetensors or pytorch_model.bin, or all their shards"
    )


def _shards(first: Path) -> list[str]:
    if first.suffix != ".json":
        return [first.name]
    files = sorted(set(map(str, read_json(first).get("weight_map", {}).values())))
    if any(Path(file).name != file for file in files):
        raise InputError(f"{first} lists files outside its own folder")
    return files


def _fetch_first(name: str, files: tuple[str, ...], folder: Path) -> Path | None:
    """Fetches the first of these files that the model has. A cached folder is named after its commit."""
    return next(filter(None, (_fetch(name, file, folder.name) for file in files)), None)


def _fetch(name: str, file: str, revision: str | None) -> Path | None:
    """Returns the file's place in the folder or the cache, or None if the model has no such file."""
    if is_folder(name):
        return Path(name, file) if Path(name, file).is_file() else None

    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    repository = name.partition("@")[0]
    with _explained(name), suppress(errors.RemoteEntryNotFoundError):
        if isinstance(cached := hub.try_to_load_from_cache(repository, file, revision=revision), str):
            return Path(cached)
        if cached and file != CONFIG:  # the cache remembers that the Hub lacks it
            return None
        # Without a connection this fails at once, whereas the download would try for half a minute.
        try:
            url = hub.hf_hub_url(repository, file, revision=revision)
            hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        except errors.HfHubHTTPError as error:
            # A mirror does not say what it lacks. Once it has given the config, that can only be this file.
            if type(error) is errors.HfHubHTTPError and error.response.status_code == 404 and file != CONFIG:
                return None
        return Path(hub.hf_hub_download(repository, file, revision=revision))
    return None


class _WaitNotice(logging.Handler):
    """Passes on the one message of the client's log that explains a long silence."""

    def emit(self, record: logging.LogRecord) -> None:
        if wait := re.match(r"Rate limited\D*(\d+)", record.getMessage()):
            print(f"{_LIMITED} Waiting {wait[1]} seconds, as it asks", file=sys.stderr, flush=True)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turns the Hub client's errors into messages with a remedy, and replaces its log of retries."""
    from huggingface_hub import errors

    log = logging.getLogger("huggingface_hub")
    before = log.level, log.handlers, log.propagate
    log.handlers, log.propagate = [_WaitNotice()], False
    log.setLevel(logging.WARNING)
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms on its page of the Hugging Face Hub, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{name}: the model has no such branch, tag or commit") from None
    except Exception as error:  # the client passes on its HTTP library's errors, and the disk's
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status == 429:
            raise InputError(f"cannot download {name}. {_LIMITED} Try again later") from None
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise InputError(
                f"the Hugging Face Hub has no model {name} or withholds it, and there is no such folder "
                "beside the study file. Check the spelling; for a private model, run `hf auth login` or set "
                "HF_TOKEN"
            ) from None
        raise HubUnreachableError(
            f"cannot download {name} from the Hugging Face Hub ({' '.join(str(cause).split()):.150})."
        ) from None
    finally:
        level, log.handlers, log.propagate = before
        log.setLevel(level)
