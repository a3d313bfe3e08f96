"""The buffer instructions that the decode kernels use. FlyDSL's wheel has had no module for them since 0.3.

For CDNA only. Offsets are 32-bit, and nothing is checked against a tensor's size.
"""

from typing import Any

import flydsl.expr as fx
from flydsl._mlir import ir
from flydsl._mlir.dialects import fly, llvm, rocdl
from flydsl.expr.typing import T, as_ir_value

# The descriptor's last word: NUM_FORMAT is float and DATA_FORMAT is 32-bit.
DESCRIPTOR_FLAGS = 7 << 12 | 4 << 15
WHOLE_RANGE = 2**32 - 1
DYNAMIC_INDEX = -(2**31)  # Tells LLVM's getelementptr that an index is an operand.


def _pointer_type(address_space: int) -> Any:
    return ir.Type.parse(f"!llvm.ptr<{address_space}>")


def _byte_offset(elements: Any, element_type: Any) -> Any:
    return as_ir_value(fx.Int32(elements) * fx.Int32(element_type.width // 8))


def create_llvm_ptr(address: Any, address_space: int) -> Any:
    return llvm.inttoptr(_pointer_type(address_space), as_ir_value(address))


def create_buffer_resource(tensor: Any, *, max_size: bool, base_byte_offset: Any = None) -> Any:
    """A descriptor for the 4 GiB that start `base_byte_offset` (64-bit) into the tensor."""
    if not max_size:
        raise NotImplementedError("a descriptor bounded by the tensor's size")
    base = fly.extract_aligned_pointer_as_index(_pointer_type(0), as_ir_value(tensor))
    if base_byte_offset is not None:
        base = llvm.GEPOp(
            base.type, base, [as_ir_value(base_byte_offset)], [DYNAMIC_INDEX], T.i8, None
        ).result
    stride, size, flags = map(as_ir_value, (fx.Int16(0), fx.Int64(WHOLE_RANGE), fx.Int32(DESCRIPTOR_FLAGS)))
    return rocdl.MakeBufferRsrcOp(_pointer_type(8), base, stride, size, flags).result


def buffer_load(resource: Any, offset: Any, *, vec_width: int, dtype: Any, cache_modifier: int = 0) -> Any:
    """`vec_width` values, from an offset that counts in `dtype`."""
    loaded = dtype if vec_width == 1 else T.vec(vec_width, dtype)
    start = _byte_offset(offset, dtype)
    policy = ir.IntegerAttr.get(T.i32, cache_modifier)
    return rocdl.RawPtrBufferLoadOp(loaded, resource, start, as_ir_value(fx.Int32(0)), aux=policy).result


def buffer_store(data: Any, resource: Any, offset: Any, *, offset_is_bytes: bool = False) -> None:
    value = as_ir_value(data)
    unit = T.i8 if offset_is_bytes else getattr(value.type, "element_type", value.type)
    rocdl.RawPtrBufferStoreOp(value, resource, _byte_offset(offset, unit), as_ir_value(fx.Int32(0)))
