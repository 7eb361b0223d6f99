"""A builder that appends operators to an ONNX graph."""

import itertools
from typing import Any

import numpy as np

from ..kernels.layout import Array
from .description import import_extra

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 21, ML_DOMAIN: 5}  # ML opset 5 has the first tree operator that sums in float64
IR_VERSION = 10


class Graph:
    """An ONNX graph builder. An operand is either the name of an earlier value or a constant."""

    def __init__(self) -> None:
        self._onnx = import_extra("onnx")
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: list[Any] = []
        self._used_names = {""}
        self._name_counter = itertools.count()

    def reserve_name(self, name: str) -> str:
        """Reserve and return `name`, with underscores appended until it is unique."""
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def add_input(self, name: str, dtype: Any, *shape: int) -> str:
        """Declare an input whose rows each have `shape`, and return its unique name."""
        name = self.reserve_name(name)
        self._inputs.append(self._make_value_info(name, dtype, shape))
        return name

    def add_output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        """Declare `value` as the output `name`, which must already be reserved."""
        self._nodes.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._make_value_info(name, dtype, shape))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Append a single-output `operator`, and return the name of its output."""
        return self._add_node(operator, operands, 1, attributes)[0]

    def cast(self, value: Any, dtype: Any) -> str:
        return self.apply("Cast", value, to=self._get_element_type(dtype))

    def sort_rows(self, matrix: str, n_columns: int) -> list[str]:
        """Sort each row in ascending order. Return the names of the values and of their indices."""
        return self._add_node("TopK", (matrix, [n_columns]), 2, {"axis": 1, "largest": 0})

    def encode_labels(self, value: str, keys: Array) -> str:
        """Map each element of `value` to its 1-based index in `keys`, or to 0 if it is absent."""
        codes = np.arange(1, len(keys) + 1)
        if not len(keys):  # LabelEncoder requires at least one key
            keys = np.array(["" if keys.dtype == object else 0], keys.dtype)
            codes = np.zeros(1, np.int64)
        return self.apply(
            "LabelEncoder",
            value,
            domain=ML_DOMAIN,
            keys_tensor=keys,
            values_tensor=codes,
            default_tensor=np.zeros(1, np.int64),
        )

    def make_model(self, properties: dict[str, str]) -> Any:
        """Return the graph as an `onnx.ModelProto`, with `properties` as its metadata."""
        helper = self._onnx.helper
        model = helper.make_model(
            helper.make_graph(
                self._nodes, "accelboost", self._inputs, self._outputs, self._constants
            ),
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="accelboost",
        )
        helper.set_model_props(model, properties)
        return model

    def _add_node(
        self, operator: str, operands: tuple[Any, ...], n_results: int, attributes: dict[str, Any]
    ) -> list[str]:
        names = [
            value if isinstance(value, str) else self._add_constant(value) for value in operands
        ]
        results = [self._generate_name() for _ in range(n_results)]
        attributes = {
            name: self._onnx.numpy_helper.from_array(value) if type(value) is np.ndarray else value
            for name, value in attributes.items()
        }
        self._nodes.append(self._onnx.helper.make_node(operator, names, results, **attributes))
        return results

    def _add_constant(self, value: Any) -> str:
        name = self._generate_name()
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _generate_name(self) -> str:
        return self.reserve_name(f"accelboost.{next(self._name_counter)}")

    def _make_value_info(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        element_type = self._get_element_type(dtype)
        return self._onnx.helper.make_tensor_value_info(name, element_type, ["rows", *shape])

    def _get_element_type(self, dtype: Any) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
