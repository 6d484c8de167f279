"""Compiles a function of TensorFlow's ops for LiteRT, with int8 kernels if those are wanted."""

import contextlib
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.system import runtime

_KERNEL = "kernel_"


class Unconvertible(InputError):
    """The function has an op that LiteRT lacks."""


def convert(function: Callable[..., Any], *inputs: tf.TensorSpec) -> bytes:
    """The content of a LiteRT file, with the weights that the function reads."""
    # It is not public, so only this function should fail if it moves.
    from tensorflow.lite.python.convert_phase import ConverterError

    root = tf.Module()
    traced = tf.function(function, inputs, autograph=False).get_concrete_function()
    root.weights = list(traced.variables)  # A `tf.Module` does not see Keras's variables.
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], root)
    with contextlib.redirect_stdout(io.StringIO()), runtime.without_native_logs():
        try:
            return converter.convert()
        except ConverterError as error:
            lacking = re.search(r"'tf\.(\w+)' op is neither", str(error))
            cause = f"it has no {lacking[1]}" if lacking else str(error).partition("\n")[0]
            raise Unconvertible(
                f"LiteRT cannot run this classifier: {cause}. Export a SavedModel, or choose "
                "another head, such as 'means'."
            ) from None


def convert_with_int8(
    function: Callable[..., Any], kernels: Sequence[keras.Variable], *inputs: tf.TensorSpec
) -> bytes:
    """As `convert`, but LiteRT multiplies by the `kernels` in int8.

    Each column of a kernel has a scale of its own, and so has each row that it is multiplied with.
    So no image affects another. The converter could do this, but it would round every kernel, also
    those that suffer from it, and take far longer, and gigabytes of memory. So it gets the
    kernels as inputs, and their values are put in afterwards.

    Args:
        function: Takes what stands for the kernels, by their paths, and then the inputs.
    """
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    def with_kernels(*arguments: Tensor) -> Any:
        given = zip(kernels, arguments[len(inputs) :], strict=True)
        return function({k.path: tf.transpose(x) for k, x in given}, *arguments[: len(inputs)])

    if not kernels:
        return convert(with_kernels, *inputs)
    by_name = {f"{_KERNEL}{number}": kernel for number, kernel in enumerate(kernels)}
    specs = [tf.TensorSpec(kernel.shape[::-1], name=name) for name, kernel in by_name.items()]
    content = bytearray(convert(with_kernels, *inputs, *specs))
    model = flatbuffer_utils.read_model_from_bytearray(content)
    (signature,) = model.signatureDefs
    graph = model.subgraphs[signature.subgraphIndex]
    places = {x.tensorIndex: by_name.get(x.name.decode()) for x in signature.inputs}
    signature.inputs = [x for x in signature.inputs if places[x.tensorIndex] is None]
    graph.inputs = [x.tensorIndex for x in signature.inputs]
    for operator in graph.operators:
        options = operator.builtinOptions
        is_product = isinstance(options, schema.FullyConnectedOptionsT)
        if not is_product or (kernel := places.get(operator.inputs[1])) is None:
            continue
        rows, tensor = np.ascontiguousarray(kernel.numpy().T), graph.tensors[operator.inputs[1]]
        scales = np.maximum(np.abs(rows).max(1), 1e-12) / 127
        rounded = np.rint(rows / scales[:, None]).astype(np.int8)
        tensor.type, tensor.buffer = schema.TensorType.INT8, len(model.buffers)
        tensor.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=np.zeros(len(scales), np.int64)
        )
        model.buffers.append(schema.BufferT(data=rounded.view(np.uint8).ravel()))
        options.asymmetricQuantizeInputs = True
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))
