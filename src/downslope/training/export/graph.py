"""An ONNX graph that is written as arithmetic, so that formulas made for arrays build it unchanged."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from downslope import __version__
from downslope.runtime.errors import DownslopeError

try:
    from onnx import helper, numpy_helper
except ImportError:
    raise DownslopeError("Export needs the onnx package: pip install onnx.") from None

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}  # the first in which trees work in float64
IR_VERSION = 10  # the oldest that holds those
MOST_BYTES = 2**31 - 1  # of one protocol buffer
TEXT = np.dtype(object)


def _operator(name: str, dtype: Any = None) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda tensor, other: tensor.apply(name, tensor.like(other), dtype=dtype)


class Tensor:
    """A value in a graph. A plain number or array beside it takes its type."""

    __array_ufunc__ = None

    def __init__(self, graph: "Graph", name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __truediv__, __matmul__ = _operator("Sub"), _operator("Div"), _operator("MatMul")
    __lt__, __gt__, equals = _operator("Less", bool), _operator("Greater", bool), _operator("Equal", bool)
    __or__, __mod__ = _operator("Or"), _operator("Mod")
    at_most, at_least, followed_by = _operator("Min"), _operator("Max"), _operator("StringConcat")

    def __floordiv__(self, divisor: int) -> "Tensor":
        return (self - self % divisor) / divisor  # Div alone rounds toward zero

    def apply(self, operator: str, *others: "Tensor", dtype: Any = None, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, [self, *others], dtype or self.dtype, **attributes)

    def like(self, other: Any) -> "Tensor":
        return other if isinstance(other, Tensor) else self.graph.constant(other, self.dtype)

    def cast(self, dtype: Any) -> "Tensor":
        return self.apply("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def is_nan(self) -> "Tensor":
        return self.apply("IsNaN", dtype=bool)

    def replaced(self, where: "Tensor", value: Any) -> "Tensor":
        return where.apply("Where", self.like(value), self, dtype=self.dtype)

    def take(self, places: Any, axis: int, **attributes: Any) -> "Tensor":
        places = places if isinstance(places, Tensor) else self.graph.constant(places, np.int64)
        return self.apply("Gather", places, axis=axis, **attributes)

    def pick(self, table: np.ndarray, **attributes: Any) -> "Tensor":
        """`table[self]`."""
        return self.graph.constant(table, table.dtype).take(self, 0, **attributes)

    def coded(self, codes: Mapping[Any, int], default: int) -> "Tensor":
        return self.apply(
            "LabelEncoder",
            dtype=np.int64,
            domain=ML,
            **{"keys_strings" if self.dtype == TEXT else "keys_int64s": list(codes)},
            values_int64s=list(codes.values()),
            default_int64=default,
        )

    def of_some_rows(self, spare: str, work: Callable[["Tensor"], "Tensor"]) -> "Tensor":
        """`work(self)`, with a spare row meanwhile: splitting no text at all gives no parts to take."""
        result = work(self.like([[spare]]).apply("Concat", self, axis=0))
        ends = (self.graph.constant([end], np.int64) for end in (1, np.iinfo(np.int64).max, 0))
        return result.apply("Slice", *ends)

    def split(self, **attributes: Any) -> "Tensor":
        return self.graph.node("StringSplit", [self], TEXT, outputs=2, **attributes)

    def stripped(self) -> "Tensor":
        """Without outer spaces."""
        return self.of_some_rows("-", lambda cells: cells.split(maxsplit=0).take(0, 2))

    def along(self, operator: str, axis: int) -> "Tensor":
        """For the operators that take their axes as an input."""
        return self.apply(operator, self.graph.constant([axis], np.int64))


class Graph:
    """`reserved` holds every name that an input or output may have."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._outputs: list[Any] = []
        self._names = 0
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in reserved):
            self._prefix += "_"

    def input(self, name: str, dtype: Any, about: str) -> Tensor:
        self._inputs.setdefault(name, _described(name, dtype, ["N", 1], about))
        return Tensor(self, name, dtype)

    def output(self, name: str, tensor: Tensor, shape: Sequence[str | int], about: str) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_described(name, tensor.dtype, shape, about))

    def constant(self, values: Any, dtype: Any) -> Tensor:
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name := self._new_name()))
        return Tensor(self, name, dtype)

    def node(
        self, operator: str, inputs: Sequence[Tensor], dtype: Any, outputs: int = 1, **attributes: Any
    ) -> Tensor:
        """The first of the operator's outputs."""
        names = [self._new_name() for _ in range(outputs)]
        for key, value in attributes.items():
            attributes[key] = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        self._nodes.append(helper.make_node(operator, [own.name for own in inputs], names, **attributes))
        return Tensor(self, names[0], dtype)

    def serialised(self, title: str, metadata: Mapping[str, str]) -> bytes:
        nodes, needed = [], {output.name for output in self._outputs}
        for node in reversed(self._nodes):  # trees need not use every feature
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        constants = [constant for constant in self._constants if constant.name in needed]
        if sum(part.ByteSize() for part in (*nodes, *constants)) > MOST_BYTES:
            raise DownslopeError("The model is larger than the 2 GB that an ONNX file can hold.")
        model = helper.make_model(
            helper.make_graph(nodes[::-1], title, list(self._inputs.values()), self._outputs, constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="downslope",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())

    def signature(self) -> dict[str, list[dict[str, str]]]:
        sides = {"inputs": list(self._inputs.values()), "outputs": self._outputs}
        return {side: [_spelled(value) for value in values] for side, values in sides.items()}

    def _new_name(self) -> str:
        self._names += 1
        return f"{self._prefix}{self._names}"


def side_by_side(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=1)


def _described(name: str, dtype: Any, shape: Sequence[str | int], about: str) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape, about)


def _spelled(value: Any) -> dict[str, str]:
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return {"name": value.name, "type": "string" if dtype == TEXT else dtype.name, "holds": value.doc_string}
