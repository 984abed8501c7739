import json
import zlib
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from fslkit.base.errors import CorruptFileError
from fslkit.storage.tensors import load_tensors, save_tensors

PATH = Path("state.safetensors")


def test_stored_checksum_is_the_crc_of_metadata_then_sorted_names_and_bytes():
    weight, bias = torch.arange(6.0).view(2, 3), torch.tensor([7], dtype=torch.int16)
    save_tensors(PATH, {"model": {"weight": weight, "bias": bias}}, {"step": 1})
    content = b'{"step": 1}model/bias' + bias.numpy().tobytes() + b"model/weight" + weight.numpy().tobytes()
    with safe_open(PATH, "pt") as file:
        assert file.metadata() == {"facts": '{"step": 1}', "crc": str(zlib.crc32(content))}


def test_corrupt_checksum_key_does_not_disable_the_check():
    save_tensors(PATH, {"model": {"weight": torch.ones(3)}})
    PATH.write_bytes(PATH.read_bytes().replace(b'"crc"', b'"crb"'))
    with pytest.raises(CorruptFileError, match="checksum is missing"):
        load_tensors(PATH)


def test_header_of_version_0_1_is_accepted_unless_a_checksum_is_required():
    save_file({"model/weight": torch.ones(3)}, PATH, {"facts": json.dumps([1])})
    assert load_tensors(PATH)[1] == [1]
    with pytest.raises(CorruptFileError, match="checksum is missing"):
        load_tensors(PATH, require_checksum=True)
