"""Finds what would keep a traced function off a GPU, from the kernels that TensorFlow lists.

A kernel names the arguments that it keeps in host memory. If a value that the GPU has computed
reaches such an argument, or decides a branch or a loop, the host must wait for the GPU.
"""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels

CONSTANT, HOST, DEVICE = range(3)
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "StatelessIf")
_LOOPS = ("While", "StatelessWhile")


@functools.cache
def _kernels(op_type):
    return kernels.get_registered_kernels_for_op(op_type).kernel


def _kernel(op, *device_types):
    def allows(constraint):
        value = op.get_attr(constraint.name)
        values = value if isinstance(value, list) else [value]
        allowed = constraint.allowed_values.list
        return all(
            x.as_datatype_enum in allowed.type if isinstance(x, tf.DType) else x in allowed.s
            for x in values
        )

    for device_type in device_types:
        for kernel in _kernels(op.type):
            if kernel.device_type == device_type and all(map(allows, kernel.constraint)):
                return kernel
    return None


def _names(op, arguments):
    """The name of each input or output. One argument may stand for several tensors."""
    names = []
    for argument in arguments:
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        if argument.type_list_attr:
            count = len(op.get_attr(argument.type_list_attr))
        names += [argument.name] * count
    return names


def _function(op, attribute):
    return op.graph._get_function(op.get_attr(attribute).name).graph


def live_ops(graph):
    """Those that a result or a side effect depends on, in the order of their creation."""
    waiting = [tensor.op for tensor in graph.outputs] + list(graph.control_outputs)
    live = set()
    while waiting:
        if (op := waiting.pop()) not in live:
            live.add(op)
            waiting += [tensor.op for tensor in op.inputs] + list(op.control_inputs)
    return [op for op in graph.get_operations() if op in live]


def _where_passed(tensor):
    return HOST if tensor.dtype == tf.int32 else DEVICE


class Placement:
    """Of a concrete function.

    Attributes:
        faults: The ops that lack a kernel, or that make the host wait.
        programs: The types of the ops in each function that XLA compiles.
        launches: The types of the ops that run on the GPU outside those.
    """

    def __init__(self, function):
        tf.function(lambda x: x + 1, jit_compile=True)(tf.ones([]))  # Registers XLA's kernels.
        self.faults, self.programs, self.launches = set(), [], []
        self._place(function.graph, map(_where_passed, function.graph.inputs))

    def _place(self, graph, inputs):
        """Returns where each output of `graph` is."""
        places = {x.ref(): place for x, place in zip(graph.inputs, inputs, strict=True)}
        for op in live_ops(graph):
            if op.type != "Placeholder":
                outputs = self._place_op(op, [places[x.ref()] for x in op.inputs])
                places |= {x.ref(): place for x, place in zip(op.outputs, outputs, strict=False)}
        return [places[x.ref()] for x in graph.outputs]

    def _place_op(self, op, inputs):
        passed = [_where_passed(x) for x in op.outputs]
        if op.type in _CALLS and "_XlaMustCompile" in op.node_def.attr:
            self.programs.append(self._compiled_ops(_function(op, "f")))
            return passed
        if op.type in _CALLS:
            return self._place(_function(op, "f"), inputs)
        if op.type in _BRANCHES:
            if inputs[0] == DEVICE:
                self.faults.add(f"{op.type} waits for {op.inputs[0].op.type}")
            for branch in ("then_branch", "else_branch"):
                self._place(_function(op, branch), inputs[1:])
            return passed
        if op.type in _LOOPS:
            carried = [_where_passed(x) for x in op.inputs]
            if self._place(_function(op, "cond"), carried) == [DEVICE]:
                self.faults.add(f"{op.type} waits for its condition")
            self._place(_function(op, "body"), carried)
            return passed
        if not op.op_def.is_stateful and set(inputs) <= {CONSTANT}:  # Folded before it runs.
            return [CONSTANT] * len(op.outputs)
        if op.type in ("Identity", "IdentityN", "StopGradient", "EnsureShape"):  # Optimised away.
            return inputs
        return self._place_kernel(op, inputs)

    def _place_kernel(self, op, inputs):
        if "CPU" in op.device:
            if DEVICE in inputs:
                self.faults.add(f"{op.type} on the CPU waits for its inputs")
            return [HOST] * len(op.outputs)
        kernel = _kernel(op, "GPU", "DEFAULT")
        if kernel is None:
            self.faults.add(f"{op.type} has no GPU kernel for {[x.dtype.name for x in op.inputs]}")
            return [HOST] * len(op.outputs)
        names = _names(op, op.op_def.input_arg)
        for name, tensor, place in zip(names, op.inputs, inputs, strict=True):
            if place == DEVICE and name in kernel.host_memory_arg and tensor.dtype != tf.resource:
                self.faults.add(f"{op.type} waits for {tensor.op.type}")
        names = _names(op, op.op_def.output_arg)
        outputs = [HOST if name in kernel.host_memory_arg else DEVICE for name in names]
        if HOST not in outputs:
            self.launches.append(op.type)
        return outputs

    def _compiled_ops(self, graph):
        types = []
        for op in live_ops(graph):
            called = [name for name, value in op.node_def.attr.items() if value.HasField("func")]
            for attribute in called:
                types += self._compiled_ops(_function(op, attribute))
            if not called and op.type != "Placeholder":
                types.append(op.type)
                if not _kernel(op, "XLA_GPU_JIT"):
                    self.faults.add(f"{op.type} has no XLA kernel")
        return types
