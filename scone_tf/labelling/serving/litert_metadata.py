"""Gives a LiteRT file the standard metadata, from which apps learn its input and class names.

The libraries that write this format are abandoned (tflite-support) or need OpenCV (MediaPipe), so
the few tables are built here. Their fields are numbered as in `metadata_schema.fbs`, version 1.0.
"""

import io
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

LABELS_FILE, READING_FILE = "labels.txt", "reading.json"
_FEATURES, _IMAGE = 1, 2  # ContentProperties
_RGB = 1  # ColorSpaceType
_DESCRIPTIONS, _TENSOR_AXIS_LABELS = 1, 2  # AssociatedFileType
Table = Mapping[int, Any]


def with_metadata(
    content: bytes,
    instructions: str,
    *,
    is_image: bool,
    outputs: Mapping[str, str],
    labels: Sequence[str],
    reading: str,
) -> bytes:
    """Adds the metadata to a model that takes one image.

    Args:
        content: The converted model, with one signature.
        instructions: How a caller makes the input.
        is_image: Whether an app may fill the input by stretching any photo.
        outputs: Each output's name and meaning, in the order in which apps should get them.
        labels: The names of the first output's columns.
        reading: JSON, which becomes a file of its own.
    """
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    (signature,) = model.signatureDefs
    graph = model.subgraphs[signature.subgraphIndex]  # A loop in a head adds further ones.
    # The converter leaves the outputs unordered and unnamed, and many apps take them by position.
    by_name = {each.name.decode(): each for each in signature.outputs}
    signature.outputs = [by_name[name] for name in outputs]
    graph.outputs = [each.tensorIndex for each in signature.outputs]
    for each in (*signature.inputs, *signature.outputs):
        graph.tensors[each.tensorIndex].name = each.name

    (image,) = signature.inputs
    tensors = [_tensor(name, meaning, _FEATURES, {}) for name, meaning in outputs.items()]
    tensors[0][6] = [_file(LABELS_FILE, "The class of each column.", _TENSOR_AXIS_LABELS)]
    kind, properties = (_IMAGE, {0: _RGB}) if is_image else (_FEATURES, {})
    described = _model(_tensor(image.name.decode(), instructions, kind, properties), tensors)
    builder = flatbuffers.Builder()
    builder.Finish(_build(builder, described), b"M001")
    entry = schema.MetadataT(name=b"TFLITE_METADATA", buffer=len(model.buffers))
    model.metadata = [*(model.metadata or []), entry]
    model.buffers.append(schema.BufferT(data=np.frombuffer(builder.Output(), np.uint8)))

    file = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    lines = "".join(" ".join(label.splitlines()) + "\n" for label in labels)
    with zipfile.ZipFile(file, "a") as archive:  # The format appends its files, uncompressed.
        for name, text in ((LABELS_FILE, lines), (READING_FILE, reading)):
            archive.writestr(zipfile.ZipInfo(name), text.encode("utf-8", "backslashreplace"))
    return file.getvalue()


def _model(image: Table, outputs: list[dict[int, Any]]) -> Table:
    subgraph = {2: [image], 3: outputs}
    reading = _file(READING_FILE, "How a file becomes the input.", _DESCRIPTIONS)
    return {0: "Few-shot image classifier", 3: [subgraph], 6: [reading], 7: "1.0.0"}


def _tensor(name: str, description: str, kind: int, properties: Table) -> dict[int, Any]:
    return {0: name, 1: description, 3: {0: kind, 1: properties}}


def _file(name: str, description: str, kind: int) -> Table:
    return {0: name, 1: description, 2: kind}


def _build(builder: flatbuffers.Builder, value: str | list[Table] | Table) -> int:
    """Writes a string, a vector of tables or a table, and returns its offset. An int is an enum."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, list):
        offsets = [_build(builder, table) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {slot: _build(builder, x) for slot, x in value.items() if not isinstance(x, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, field in value.items():
        if slot in children:
            builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
        else:
            builder.PrependInt8Slot(slot, field, 0)
    return builder.EndObject()
