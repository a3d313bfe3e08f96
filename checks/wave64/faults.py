"""The ways in which a run can fail."""


class Fault(Exception):
    """The kernel did something that is wrong, or that the interpreter cannot vouch for."""


class Unsupported(Fault):
    """An opcode, operand, modifier or mode that is not modelled."""


class OutOfBounds(Fault):
    """An access outside the buffers, LDS, scratch, registers or code that the kernel was given."""


class NotWaitedFor(Fault):
    """A register was used while a load into it might still be in flight."""


class Trap(Fault):
    """The kernel aborted itself."""


class Runaway(Fault):
    """The launch passed its limit of instructions."""
