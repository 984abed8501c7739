"""The model directory: `model.json`, and one safetensors file that it names by its digest."""

import json
from pathlib import Path
from typing import NamedTuple

import attrs
import torch

from fslkit.base.errors import CorruptFileError, FslError
from fslkit.base.events import emit_notice
from fslkit.inference.lineage import Lineage, is_refit
from fslkit.inference.model import Description, PhotoModel
from fslkit.inference.model_format import (
    Content,
    Groups,
    compute_checksums,
    parse_content,
    restore_model,
    serialise_model,
)
from fslkit.registry.lookup import Registry
from fslkit.storage import ownership
from fslkit.storage.content_digests import compute_file_digest
from fslkit.storage.directories import VersionedDirectory
from fslkit.storage.files import get_sidecar_path
from fslkit.storage.tensors import load_tensors, save_tensors

_DESCRIPTION_NAME = "model.json"
_WEIGHTS_PATTERN = "weights-*.safetensors"


class _StoredModel(NamedTuple):
    content: Content
    description: Description
    groups: Groups
    is_unchanged: bool
    """As far as its own files show. Format 1 has no checksums, so only its counts can show a change."""


def _compute_weights_name(path: Path) -> str:
    return f"weights-{compute_file_digest(path) % (1 << 64):016x}.safetensors"


def _is_named_by_digest(path: Path) -> bool:
    return path.name == _compute_weights_name(path)


def refuse_model_file(path: Path, option: str) -> None:
    """A model's files have proofs of ownership, but only `fit` may replace them."""
    target = path.resolve()
    if (target.name == _DESCRIPTION_NAME or target.match(_WEIGHTS_PATTERN)) and (
        target.parent / _DESCRIPTION_NAME
    ).is_file():
        raise FslError(f"{path} is part of the model in {target.parent}. Set {option} to another path.")


@attrs.frozen
class ModelDirectory(VersionedDirectory):
    FORMAT = 2

    def check_writable(self, lineage: Lineage) -> str | None:
        """Raise unless the directory is free or holds an unchanged earlier fit. Return that fit's weights name."""
        if not (path := self.folder / _DESCRIPTION_NAME).is_file():
            weights = (each for each in self.list_entries() if each.match(_WEIGHTS_PATTERN))
            if set(self.list_entries()) - {each for each in weights if ownership.is_owned(each, _is_named_by_digest)}:
                raise FslError(
                    f"{self.folder} already holds something other than a model. Set --out to a new or empty directory."
                )
            ownership.check_output_file(path, "--out")
            return None
        try:
            content, description, groups, is_unchanged = self._read_files()
            examples = groups["examples"]
            old_lineage = Lineage.from_description(description, examples["labels"], examples["digests"].numpy())
        except CorruptFileError as error:
            if not ownership.is_owned(path):
                raise FslError(
                    f"{self.folder} holds a model that was changed or that fslkit did not write. Delete it, or "
                    f"change --out. Loading it fails: {error}"
                ) from error
            content, is_unchanged = self.read_json(_DESCRIPTION_NAME), True  # only the weights are lost
            old_lineage = Lineage(content["classes"], [])
        if not is_refit(old_lineage, lineage):
            raise FslError(
                f"{self.folder} holds a model of other classes or other examples. Change --out, or delete it."
            )
        ownership.check_output_file(path, "--out", lambda _: is_unchanged)
        return str(content["weights"])

    def write(self, model: PhotoModel) -> None:
        """The old model stays loadable until the new one is complete."""
        lineage = Lineage.from_description(model.description, model.examples.labels, model.example_digests)
        if not (self.folder / _DESCRIPTION_NAME).is_file():
            self.check_writable(lineage)  # before a lock file is created in a directory that may be the user's
        content, groups = serialise_model(model)
        with self.locked():
            old_name = self.check_writable(lineage)
            old_bytes = old_name and (self.folder / _DESCRIPTION_NAME).read_bytes()
            weights = self._write_weights(groups, compute_checksums(content))
            text = json.dumps({"format": self.FORMAT, "weights": weights.name, **content}, indent=2) + "\n"
            ownership.write_output_text(
                self.folder / _DESCRIPTION_NAME, text, "--out", lambda path: path.read_bytes() == old_bytes
            )
            for path in set(self.folder.glob(_WEIGHTS_PATTERN)) - {weights}:
                ownership.remove_output_file(path, _is_named_by_digest if path.name == old_name else None)
        for exported in self.folder.glob("*.onnx"):
            emit_notice(f"{exported} is still the old model. Run fsl export again.")

    def _write_weights(self, groups: Groups, checksums: dict[str, str]) -> Path:
        """The file's name is known only once it is written, so it is staged under a fixed scratch name."""
        staged = get_sidecar_path(self.folder / "weights", "partial")
        try:
            save_tensors(staged, groups, checksums)
            weights = self.folder / _compute_weights_name(staged)
            with ownership.replace_output_file(weights, "--out", _is_named_by_digest) as scratch:
                staged.replace(scratch)
        finally:
            staged.unlink(missing_ok=True)
        return weights

    def read(self, registry: Registry, device: torch.device) -> PhotoModel:
        if not (self.folder / _DESCRIPTION_NAME).is_file():
            raise FslError(
                f"{self.folder} is not a model: it has no {_DESCRIPTION_NAME}. Pass a directory that fsl fit wrote."
            )
        content, description, groups, _ = self._read_files()
        return restore_model(description, groups, registry.with_recorded_versions(content.get("plugins", {})), device)

    def _read_files(self) -> _StoredModel:
        content, path = self.read_json(_DESCRIPTION_NAME), self.folder / _DESCRIPTION_NAME
        if not isinstance(content.get("weights"), str):
            raise CorruptFileError(f"{path} is damaged. Restore it, or fit again in a new directory.")
        weights = self.folder / content["weights"]
        if not weights.is_file() or _compute_weights_name(weights) != content["weights"]:
            raise CorruptFileError(
                f"{weights} is missing or has changed. Copy the whole model directory, or fit again."
            )
        groups, checksums = load_tensors(weights)
        is_unchanged = checksums is None or checksums == compute_checksums(content)
        return _StoredModel(content, parse_content(content, groups, checksums, path), groups, is_unchanged)
