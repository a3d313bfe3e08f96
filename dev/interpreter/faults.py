"""The ways in which a run can fail."""


class Fault(Exception):
    """The kernel did something that is wrong, or that the interpreter cannot vouch for."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row  # Which of the waves in lockstep did it.


class Unsupported(Fault):
    """An opcode, operand, modifier or mode that is not modelled."""


class OutOfBounds(Fault):
    """An access outside the buffers, LDS, scratch, registers or code that the kernel was given."""


class NotWaitedFor(Fault):
    """A register was used while a load into it might still be in flight."""


class Trap(Fault):
    """The kernel aborted itself."""


class Runaway(Fault):
    """A wave passed its limit of instructions."""
