"""What the runtime writes for a kernel to read: its argument block and its dispatch packet."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dev.interpreter.memory import Array
from dev.interpreter.program import Kernel

# An array is passed as a pointer to its own memory, and None as a null pointer. The rest go by value.
Argument = Array | np.generic | bytes | None
BLOCK_ALIGNMENT = 16  # The compiler may widen a load of the last arguments up to this.


@dataclass(frozen=True)
class Geometry:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_lds: int

    def place(self, number: int) -> tuple[int, int, int]:
        """Of a workgroup. They are numbered with x fastest."""
        width, height, _ = self.grid
        return number % width, number // width % height, number // (width * height)

    @property
    def dimensions(self) -> int:
        return max(axis + 1 for axis in range(3) if axis == 0 or self.grid[axis] * self.block[axis] > 1)

    def hidden_arguments(self) -> dict[str, int]:
        """Those that are not listed are 0."""
        return {
            **{f"hidden_block_count_{axis}": count for axis, count in zip("xyz", self.grid, strict=True)},
            **{f"hidden_group_size_{axis}": size for axis, size in zip("xyz", self.block, strict=True)},
            "hidden_grid_dims": self.dimensions,
            "hidden_dynamic_lds_size": self.dynamic_lds,
        }


def dispatch_packet(kernel: Kernel, geometry: Geometry) -> bytes:
    threads = [count * size for count, size in zip(geometry.grid, geometry.block, strict=True)]
    sizes = kernel.descriptor.scratch_bytes, kernel.descriptor.lds_bytes + geometry.dynamic_lds
    return struct.pack("<2xH3H2x3I2I32x", geometry.dimensions, *geometry.block, *threads, *sizes)


def argument_block(
    kernel: Kernel, geometry: Geometry, arguments: Sequence[Argument], address_of: Callable[[str, Array], int]
) -> bytes:
    if len(arguments) != len(kernel.parameters):
        raise ValueError(f"{kernel.name} takes {len(kernel.parameters)} arguments, not {len(arguments)}")
    block = bytearray(-(-kernel.descriptor.argument_bytes // BLOCK_ALIGNMENT) * BLOCK_ALIGNMENT)
    for index, (parameter, value) in enumerate(zip(kernel.parameters, arguments, strict=True)):
        if isinstance(value, np.ndarray) or value is None:
            data = struct.pack("<Q", 0 if value is None else address_of(f"argument {index}", value))
        elif isinstance(value, np.generic | bytes):
            data = value.tobytes() if isinstance(value, np.generic) else value
        else:
            raise ValueError(
                f"argument {index} has no size: pass a NumPy scalar, such as np.int32({value!r})"
            )
        if len(data) != parameter.size:
            raise ValueError(f"argument {index} of {kernel.name} has {parameter.size} bytes, not {len(data)}")
        block[parameter.offset : parameter.offset + parameter.size] = data
    hidden = geometry.hidden_arguments()
    for parameter in kernel.hidden_parameters:
        data = hidden.get(parameter.kind, 0).to_bytes(parameter.size, "little")
        block[parameter.offset : parameter.offset + parameter.size] = data
    return bytes(block)
