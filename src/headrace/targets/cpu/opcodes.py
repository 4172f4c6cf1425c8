"""The layout of what the driver reads: a plan's instructions, and the words that threads share."""

import enum

DONE = -1


class Opcode(enum.IntEnum):
    END = 0
    FRAME = 1  # count, then (SlotKind, value) for each slot
    CALL = 2  # function, units, units in one piece, count, slots...
    COPY = 3  # target slot, source slot, bytes
    CHECK = 4  # slot
    GROW = 5  # heap slot, which its capacity follows; slot of the int32 position
    JUMP = 6  # target, estimated cycles since the last jump there
    UNLESS = 7  # slot of a bool, target
    UNLESS_EQUAL = 8  # slot of an int32, number, target
    PAUSE = 9  # returns the position after it, for the profiler


class SlotKind(enum.IntEnum):
    NUMBER = 0
    ARENA = 1  # an offset in the arena
    OBJECT = 2  # the position of an array in the tuple `objects`


class Pool(enum.IntEnum):
    """Positions in the words that threads share. Those that change often have a cache line each."""

    TICKET = 0  # the unclaimed pieces, as first << 32 | end
    FINISHED = 8
    BUSY = 16
    JOB = 24  # function, frame, slots, units, units in one piece
    WORKERS = 32
    ACQUIRE = 33  # the addresses of functions that take and release a lock, and yield the CPU
    RELEASE = 34
    YIELD = 35
    STOP = 36  # set to end the workers when they next wake
    SEATS = 40  # eight words for each worker: asleep, its lock, the pool's address
