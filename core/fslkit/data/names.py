"""Compares class names, whether they come from directories, label files or Python."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal

from fslkit.base.errors import FslError, format_list

_MIN_ALPHABET_SIZE = 10
"""This many single letters in both cases are an alphabet, in which case distinguishes classes."""
_MISSING_VALUE = re.compile(
    r"|N/A|n/a|N/a|N\.A\.|n\.a\.|NaN|nan|NAN|NaT|<NA>|<null>|\(null\)|NULL|null|\\N|\(blank\)"
    r"|#(N/?[ADBV]|N/A N/A|NA|I/T|\u041d/\u0414|¡?¿?[^\W\d_]+(/0)?[!?])|Err:\d{3}|#{3,}"
)
"""What spreadsheets (in several locales), pandas and databases write for a missing value or a failed formula."""
_PLACEHOLDER = re.compile(r"[-?.\u2013\u2014]+")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]\d{1,3})?", re.ASCII)
_INTEGER = re.compile(r"(-?(?:0|[1-9]\d*))(?:[.,](?!000$)0+)?", re.ASCII)
"""1.000 does not match, since its separator may group thousands."""


def normalise_name(name: str) -> str:
    """Normalise `name` for comparison: remove differences of case, spacing, underscores and invisible characters."""
    text = unicodedata.normalize("NFC", name)
    if not text.isascii():
        text = "".join(character for character in text if character not in "\u200b\u200e\u200f\u2060\ufeff\u00ad")
    return " ".join(text.casefold().replace("_", " ").split())


def _remove_punctuation(name: str) -> str:
    """Remove a stop or comma after a word and a hyphen between words, and convert full-width letters to ASCII."""
    narrow = re.sub("[\uff01-\uff5e]", lambda match: unicodedata.normalize("NFKC", match[0]), name)
    return re.sub(r"(?<=[^\W\d]{2})(-(?=[^\W\d])|[.,;:]$)", " ", narrow).strip()


def check_distinct_names(names: Iterable[str], source: str) -> None:
    """Raise if two of `names` differ only in case, spacing or punctuation. `source` is their origin."""
    spellings = defaultdict[str, list[str]](list)
    for name in sorted(set(names)):
        spellings[_remove_punctuation(normalise_name(name))].append(name)
    collisions = [group for group in spellings.values() if len(group) > 1]
    if sum(max(map(len, group)) == 1 for group in collisions) >= _MIN_ALPHABET_SIZE:
        collisions = [group for group in collisions if max(map(len, group)) > 1]
    if collisions:
        raise FslError(
            f"{source} has class names that differ only in case or spacing, or in punctuation: "
            f"{format_list(' and '.join(map(repr, group)) for group in collisions)}. If they are one class, use one "
            "spelling. Otherwise rename one of them."
        )


def find_missing_markers(labels: Iterable[str]) -> set[str]:
    """Return those of `labels` that mark a missing value. `NA` among two-letter codes and `?` among symbols do not."""
    distinct = set(labels)
    markers = set(filter(_MISSING_VALUE.fullmatch, distinct))
    placeholders = set(filter(_PLACEHOLDER.fullmatch, distinct))
    others = distinct - markers - placeholders - {"NA"}
    if not any(len(label) == 1 and not label.isalnum() for label in others):
        markers |= placeholders
    if "NA" in distinct and not all(re.fullmatch("[A-Z]{2}", label) for label in others):
        markers.add("NA")
    return markers


def unify_spellings(labels: Collection[str], source: str) -> list[str]:
    """Give each class one spelling: `1.0` beside `1` becomes `1`. Raise for labels that may or may not be one class."""
    spellings = {label: unicodedata.normalize("NFC", label) for label in set(labels)}
    by_value = defaultdict[Decimal, list[str]](list)
    for label in sorted(filter(_NUMBER.fullmatch, spellings)):
        by_value[Decimal(label.replace(",", "."))].append(label)
    for value, group in by_value.items():
        if len(group) > 1:
            if not all(map(_INTEGER.fullmatch, group)):
                raise FslError(
                    f"{source} has labels that are the same number: {format_list(map(repr, group))}. If they are one "
                    "class, use one spelling. Otherwise add a letter to them."
                )
            spellings |= dict.fromkeys(group, str(int(value)))
    check_distinct_names(spellings.values(), source)
    return [spellings[label] for label in labels]
