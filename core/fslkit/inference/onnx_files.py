"""Writes an ONNX graph, with its weights in an external data file if they exceed protobuf's size limit."""

import hashlib
import re
from pathlib import Path

from onnxscript import ir

from fslkit.storage.ownership import remove_output_file, replace_output_file

_MAX_INLINE_BYTES = 1_900_000_000
"""Of all initializers together. A protobuf message is limited to 2 GiB, including the graph."""
_MIN_EXTERNAL_TENSOR_BYTES = 1024
"""Smaller tensors stay inline, since shape inference reads those that hold shapes and axes."""
_ALIGNMENT_BYTES = 4096


def write_onnx(model: ir.Model, path: Path) -> None:
    """The data file is named by its digest, so an interrupted export cannot pair a graph with other weights."""
    target = path.resolve()
    prefix = target.name.encode(errors="replace").decode()  # protobuf strings must be UTF-8
    with replace_output_file(path, "--out") as scratch:
        pattern = re.compile(rf"{re.escape(prefix)}\.[0-9a-f]{{16}}\.data")
        obsolete_names = {match[0] for file in target.parent.iterdir() if (match := pattern.search(file.name))}
        if sum(tensor.nbytes for _, tensor in _list_initializers(model)) > _MAX_INLINE_BYTES:
            obsolete_names.discard(_write_external_data(model, target.parent, prefix))
        scratch.write_bytes(ir.serde.serialize_model(model).SerializeToString())
    for name in obsolete_names:
        remove_output_file(target.with_name(name))


def _list_initializers(model: ir.Model) -> list[tuple[ir.Value, ir.TensorProtocol]]:
    return [(value, value.const_value) for value in model.graph.initializers.values() if value.const_value is not None]


def _write_external_data(model: ir.Model, directory: Path, prefix: str) -> str:
    """Move the large initializers of `model` to `PREFIX.DIGEST.data` in `directory`, and return that file's name."""
    initializers = [pair for pair in _list_initializers(model) if pair[1].nbytes >= _MIN_EXTERNAL_TENSOR_BYTES]
    state = hashlib.sha256()
    for _, tensor in initializers:
        state.update(tensor.nbytes.to_bytes(8))
        state.update(tensor.tobytes())
    name = f"{prefix}.{state.hexdigest()[:16]}.data"
    with replace_output_file(directory / name, "--out") as scratch, scratch.open("wb") as file:
        for value, tensor in initializers:
            file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                name, file.tell(), tensor.nbytes, tensor.dtype, shape=shape, name=str(value.name)
            )
            file.write(tensor.tobytes())
    return name
