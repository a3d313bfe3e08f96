"""MLIR's vector operations on FlyDSL's values. FlyDSL's wheel has had no module for them since 0.3."""

from collections.abc import Sequence
from typing import Any

from flydsl._mlir.dialects import vector
from flydsl.expr.typing import as_ir_value


def bitcast(result_type: Any, source: Any) -> Any:
    return vector.bitcast(result_type, as_ir_value(source))


def broadcast(result_type: Any, scalar: Any) -> Any:
    return vector.broadcast(result_type, as_ir_value(scalar))


def from_elements(result_type: Any, elements: Sequence[Any]) -> Any:
    return vector.from_elements(result_type, [as_ir_value(element) for element in elements])


def extract(source: Any, *, static_position: Sequence[int]) -> Any:
    return vector.extract(as_ir_value(source), [], static_position)


def insert(value: Any, into: Any, *, static_position: Sequence[int], dynamic_position: Sequence[Any]) -> Any:
    return vector.insert(as_ir_value(value), as_ir_value(into), dynamic_position, static_position)


def reduction(result_type: Any, kind: str, source: Any) -> Any:
    return vector.reduction(result_type, kind, as_ir_value(source))


def load_op(result_type: Any, memory: Any, indices: Sequence[Any]) -> Any:
    return vector.load(result_type, as_ir_value(memory), [as_ir_value(index) for index in indices])


def store(value: Any, memory: Any, indices: Sequence[Any]) -> None:
    vector.store(as_ir_value(value), as_ir_value(memory), [as_ir_value(index) for index in indices])
