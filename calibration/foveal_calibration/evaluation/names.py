"""Classes are matched by name, because ids differ between models and data sets."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

# Darknet and VOC spell some of COCO's classes their own way.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def match_names(names: Mapping[int, str], targets: Sequence[str]) -> dict[int, int]:
    """For each id, the position in `targets` of its name, if it is there.

    Case, spaces, hyphens and underscores are ignored where that leaves one reading on both sides.
    """
    exact = {name: index for index, name in enumerate(targets)}
    loose: dict[str, list[int]] = defaultdict(list)
    taken = set(names.values())
    for name, index in exact.items():
        if name not in taken:
            loose[_plain(name)].append(index)
    spellings: dict[str, set[str]] = defaultdict(set)
    for name in taken - exact.keys():
        spellings[_plain(name)].add(name)
    matched = {}
    for class_id, name in names.items():
        if name in exact:
            matched[class_id] = exact[name]
        elif len(loose[key := _plain(name)]) == len(spellings[key]) == 1:
            matched[class_id] = loose[key][0]
    return matched


def _plain(name: str) -> str:
    key = re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
    return _SYNONYMS.get(key, key)
