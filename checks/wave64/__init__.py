"""Runs gfx906 machine code on the CPU, for tests. docs/interpreter.md says what it models.

program = wave64.Program(code_object, objdump)
counts = wave64.launch(program, "scale", grid=2, block=64, arguments=[x, np.float32(3)])
"""

from wave64.dispatch import Counts, launch
from wave64.faults import Fault, NotWaitedFor, OutOfBounds, Runaway, Trap, Unsupported
from wave64.program import Program

__all__ = [
    "Counts",
    "Fault",
    "NotWaitedFor",
    "OutOfBounds",
    "Program",
    "Runaway",
    "Trap",
    "Unsupported",
    "launch",
]
