"""Converts a stored model of format 1 to the current format, with the same predictions."""

from typing import Any

import torch

from fslkit.model.data_sizes import DataSizes
from fslkit.recipe.migration import migrate_recipe
from fslkit.storage.tensors import Tensors


def migrate_format_1(content: dict[str, Any], groups: dict[str, Tensors]) -> None:
    """Edit both in place. Raise `KeyError` or `TypeError` if they are not of format 1.

    Format 1 had string labels, the backbone's own preprocessing, and one rule for both logits and familiarity. That
    rule was the network's classifier, or a predictor of the plugin `nearest` without the episode axis.
    """
    examples, rule = groups["examples"], groups.pop("rule", {})
    examples["quantiles"], examples["digests"] = examples.pop("familiar"), torch.empty(0, dtype=torch.int64)
    examples["weights"] = torch.ones(len(examples["labels"]))
    examples["is_inlier"] = torch.ones(len(examples["labels"]), dtype=torch.bool)
    content["classes"] = list(map(str, content["classes"]))
    content["network"] = migrate_recipe(content["network"], 1)
    content["sizes"] = DataSizes(0, content["attributes"])._asdict()
    content["whole_frame"], content["held_out_count"] = False, len(examples["quantiles"])
    if content["rule"] not in (("cosine", "distance") if "anchors" in rule else ("run",)):
        raise KeyError("rule")
    if content["rule"] == "run":
        groups["classes"], spec = rule, dict[str, Any](classifier=None, candidate="")
    else:
        state = {name: tensor[None] for name, tensor in rule.items()}
        state |= {"cosine": torch.tensor(content["rule"] == "cosine"), "scale": torch.ones(())}
        groups["predictor"] = groups["detector"] = state
        spec = {"classifier": {"name": "fslkit:nearest"}, "candidate": content["assessment"]["rule"]}
    content["predictor"] = content["detector"] = spec
