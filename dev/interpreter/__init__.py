"""Runs AMD GPUs' machine code on the CPU, for tests. README.md says what it models.

program = interpreter.Program(code_object, objdump)
counts = interpreter.launch(program, "scale", grid=2, block=64, arguments=[x, np.float32(3)])
"""

from dev.interpreter.chip import models
from dev.interpreter.dispatch import Counts
from dev.interpreter.faults import Fault, NotWaitedFor, OutOfBounds, Runaway, Trap, Unsupported
from dev.interpreter.launching import estimating, launch
from dev.interpreter.program import Program
from dev.interpreter.timing.estimate import Estimate

__all__ = [
    "Counts",
    "Estimate",
    "Fault",
    "NotWaitedFor",
    "OutOfBounds",
    "Program",
    "Runaway",
    "Trap",
    "Unsupported",
    "estimating",
    "launch",
    "models",
]
