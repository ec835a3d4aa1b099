"""A builder of ONNX graphs."""

from collections.abc import Callable, Hashable, Mapping
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from nbspec.errors import NbspecError

try:
    from onnx import NodeProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise NbspecError(
        "ONNX needs the onnx extra", hint='in a clone of nbspec, run pip install ".[onnx]"'
    ) from error

BOOL, DOUBLE, FLOAT = TensorProto.BOOL, TensorProto.DOUBLE, TensorProto.FLOAT
INT64, STRING = TensorProto.INT64, TensorProto.STRING

# Old enough for every runtime in use, and new enough to have each operator in float64.
_OPSETS = {"": 13, "ai.onnx.ml": 2}
_IR_VERSION = 7

TensorTypes = Mapping[str, tuple[int, list[int | str]]]
"""The element type and shape of each input or output of a graph, by name."""

Operand = str | ArrayLike
"""A tensor's name, or a constant."""


class GraphBuilder:
    """Collects nodes and constants. Generated tensor names start with `prefix`, which no input may use."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._node_numbers = count()
        self._nodes: list[NodeProto] = []
        self._constants: dict[Hashable, TensorProto] = {}

    def add_node(self, operator: str, *operands: Operand, output: str = "", **attributes: object) -> str:
        """Add a node, and return the name of its output."""
        output = output or f"{self._prefix}{operator}{next(self._node_numbers)}"
        names = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands]
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_reduction(self, operator: str, first: str, *operands: Operand) -> str:
        """Apply the binary `operator` from left to right, and return the name of the result."""
        result = first
        for operand in operands:
            result = self.add_node(operator, result, operand)
        return result

    def add_any_reduction(self, mask: str) -> str:
        """Return the logical OR of `mask` along axis 0."""
        true_count = self.add_node("ReduceSum", self.add_node("Cast", mask, to=FLOAT), [0], keepdims=0)
        return self.add_node("Cast", true_count, to=BOOL)

    def add_if_node(self, condition: str, add_then: Callable[[], str], add_else: Callable[[], str]) -> str:
        """Add an If node. Each callback adds the nodes of one branch, and returns a matrix of doubles."""
        outer_nodes = self._nodes
        branches = {}
        for name, add_branch in ("then_branch", add_then), ("else_branch", add_else):
            self._nodes = []
            result = helper.make_tensor_value_info(add_branch(), DOUBLE, [None, None])
            branches[name] = helper.make_graph(self._nodes, result.name, [], [result])
        self._nodes = outer_nodes
        return self.add_node("If", condition, **branches)

    def serialize_model(
        self,
        name: str,
        inputs: TensorTypes,
        outputs: TensorTypes,
        metadata: dict[str, str],
        descriptions: Mapping[str, str],
    ) -> bytes:
        """Return a deterministically serialized ModelProto. `descriptions` document its inputs."""
        input_infos, output_infos = (
            [
                helper.make_tensor_value_info(tensor, *tensor_type, descriptions.get(tensor, ""))
                for tensor, tensor_type in types.items()
            ]
            for types in (inputs, outputs)
        )
        model = helper.make_model(
            helper.make_graph(self._nodes, name, input_infos, output_infos, list(self._constants.values())),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="nbspec",
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString(deterministic=True)

    def _add_constant(self, value: ArrayLike) -> str:
        """Return the name of an initializer for `value`. Equal constants share one."""
        array = np.asarray(value)
        key = array.dtype, array.shape, tuple(array.flat) if array.dtype == object else array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"{self._prefix}{len(self._constants)}")
        return self._constants[key].name
