"""Selects the weights of a `start_from` run that fit another recipe's components."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from fslkit.base.errors import FslError, format_list
from fslkit.base.options import find_values, get_option_fields
from fslkit.contracts.backbone import Backbone
from fslkit.recipe.schema import Choice

_OTHER_BACKBONE_MESSAGE = "The stored weights are those of another backbone. Use the same [backbone] table."


def select_backbone_weights(
    backbone: Backbone, choice: Choice[Backbone], source: Choice[Backbone] | None, stored: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The tensors of `stored` that fit `backbone`. Raises `FslError` if `source` has another architecture."""
    if source is None or source.component_class is not choice.component_class:
        raise FslError(_OTHER_BACKBONE_MESSAGE)
    if conflicts := list(_find_conflicts(choice, source)):
        raise FslError(
            f"The stored weights are those of another backbone, with {format_list(conflicts)}. Use the same."
        )
    expected, parameters = backbone.state_dict(), dict(backbone.named_parameters())
    own_options = choice.options.keys() - get_option_fields(Backbone)
    is_changed = any(choice.to_table()[name] != source.to_table()[name] for name in own_options)
    resizable = set() if is_changed else expected.keys() - parameters.keys()  # buffers that the data may have sized
    selected = {
        name: tensor
        for name, tensor in backbone.convert_weights(stored, source.create()).items()
        if name in expected and (tensor.shape == expected[name].shape or name in resizable)
    }
    if parameters and not selected.keys() & parameters.keys():
        raise FslError(_OTHER_BACKBONE_MESSAGE)
    return selected


def _find_conflicts(choice: Choice[Any], source: Choice[Any], prefix: str = "") -> Iterator[str]:
    """`name = stored value` for each differing option that affects the weights, in nested components too."""
    table, source_table, fields = choice.to_table(), source.to_table(), get_option_fields(choice.component_class)
    for name in sorted(fields.keys() - get_option_fields(Backbone)):
        if not fields[name].metadata["affects_weights"] or table[name] == source_table[name]:
            continue
        members, source_members = (list(find_values(each.options[name], Choice)) for each in (choice, source))
        if not members or [each.component_class for each in members] != [
            each.component_class for each in source_members
        ]:
            yield f"{prefix}{name} = {[each.name for each in source_members] or source_table[name]}"
            continue
        for index, pair in enumerate(zip(members, source_members, strict=True)):
            location = f"{name}.{index}" if isinstance(choice.options[name], tuple) else name
            yield from _find_conflicts(*pair, f"{prefix}{location}.")
