"""Says which outside data a published encoder was trained on, for a table's caption."""

import re
from pathlib import Path

import yaml

from . import hub_files, timm_models
from .config import NetworkConfig

# The words in timm's tags, such as `augreg_in21k_ft_in1k`, and in model cards.
_DATA_SETS = {
    "in1k": "ImageNet-1k",
    "imagenet1k": "ImageNet-1k",
    "imagenet": "ImageNet",
    "in12k": "ImageNet-12k",
    "in21k": "ImageNet-21k",
    "imagenet21k": "ImageNet-21k",
    "in22k": "ImageNet-22k",
    "imagenet22k": "ImageNet-22k",
    "lvd142m": "LVD-142M",
    "lvd1689m": "LVD-1689M",
    "laion2b": "LAION-2B",
    "laion400m": "LAION-400M",
    "laiona": "LAION-Aesthetic",
    "datacompxl": "DataComp-1B",
    "dfn2b": "DFN-2B",
    "dfn5b": "DFN-5B",
    "ig1b": "Instagram-1B",
    "yfcc100m": "YFCC-100M",
    "jft": "JFT-300M",
    "webli": "WebLI",
    "openai": "OpenAI's WIT-400M",
}
# These models' cards do not list their data, so it comes from their papers.
_BY_ID = {
    "facebook/dinov2-": "lvd142m",
    "openai/clip-": "openai",
    "google/siglip": "webli",
}
_MAX_LISTED = 5


def outside_data_note(network: NetworkConfig) -> str | None:
    """Returns the end of a sentence about a cell whose encoder was published with its weights."""
    if network.timm_name and network.pretrained:
        name = timm_models.weights_name(network.timm_name)
        seen = _in_tag(name.partition(".")[2])
    elif network.hub_name and not network.weights:
        # A report should hold no path of this machine.
        name = Path(network.name).name if hub_files.is_folder(network.name) else network.name
        seen = _seen_by(network.hub_name)
    else:
        return None
    which = ", ".join(list(dict.fromkeys(seen))[:_MAX_LISTED]) or "its files do not say which"
    return f"uses the encoder {name}, which saw outside data ({which})"


def _seen_by(name: str) -> list[str]:
    folder = hub_files.model_folder(name)
    config = hub_files.read_json(folder / hub_files.CONFIG)
    seen = [_DATA_SETS[word] for start, word in _BY_ID.items() if name.lower().startswith(start)]
    seen += _in_tag(str((config.get("pretrained_cfg") or config).get("tag")))
    return seen + [_DATA_SETS.get(re.sub(r"[\W_]", "", each).lower(), each) for each in _in_card(folder)]


def _in_tag(tag: str) -> list[str]:
    return [_DATA_SETS[word] for word in tag.split("_") if word in _DATA_SETS]


def _in_card(folder: Path) -> list[str]:
    """Returns the data sets that the header of the model's card lists."""
    try:
        header = re.match(r"\s*---\n(.*?)\n---", (folder / hub_files.CARD).read_text("utf-8-sig"), re.DOTALL)
        facts = yaml.safe_load(header[1]) if header else None
    except (OSError, ValueError, yaml.YAMLError):
        return []
    listed = facts.get("datasets") if isinstance(facts, dict) else None
    return [each[:80] for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, str)]
