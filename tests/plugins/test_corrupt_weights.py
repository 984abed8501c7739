import io
import re

import huggingface_hub.constants
import pytest
import safetensors.torch
import timm
import torch
from torchvision import models

from fslkit import FslError
from fslkit_plugins.backbones.timm import Timm
from fslkit_plugins.backbones.torchvision import Torchvision

FRACTIONS = [0, 0.001, 0.5]


def serialise_weights(network, filename, is_zip=True):
    if filename.endswith(".safetensors"):
        return safetensors.torch.save(network.state_dict())
    torch.save(network.state_dict(), buffer := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    return buffer.getvalue()


def assert_truncation_is_named(backbone, path, content):
    for fraction in FRACTIONS:
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(FslError, match=f"truncated or corrupt. Delete {re.escape(str(path))} and"):
            backbone.build(True)
    path.write_bytes(content)
    backbone.build(True)


@pytest.mark.parametrize("filename", ["model.safetensors", "pytorch_model.bin"])
def test_truncated_hub_blob_is_named(tmp_path, monkeypatch, filename):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--timm--test_resnet.r160_in1k", "0" * 40
    for directory in ("refs", "blobs", f"snapshots/{commit}"):
        (repository / directory).mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    (repository / "snapshots" / commit / filename).symlink_to(blob := repository / "blobs" / "digest")
    content = serialise_weights(timm.create_model("test_resnet"), filename)
    assert_truncation_is_named(Timm(model="test_resnet", size=32), blob, content)


@pytest.mark.parametrize("is_zip", [True, False])
def test_truncated_torchvision_checkpoint_is_named(tmp_path, monkeypatch, is_zip):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    path = tmp_path / "hub" / "checkpoints" / models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2]
    path.parent.mkdir(parents=True)
    content = serialise_weights(models.squeezenet1_1(), path.name, is_zip)
    assert_truncation_is_named(Torchvision(model="squeezenet1_1", size=64), path, content)
