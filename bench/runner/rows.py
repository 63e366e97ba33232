"""The rows of each suite, in the benchmark program's notation."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace

KI, MI = 1 << 10, 1 << 20
HUNDRED_MB = 100_000_000
CONTIGUOUS_CASES = ("latency", "hostpeer", "window", "halo")
COLLECTIVES = (
    "allreduce",
    "iallreduce",
    "reduce",
    "reduce_scatter",
    "bcast",
    "allgather",
    "gather",
    "scatter",
    "alltoall",
)


@dataclass(frozen=True)
class Row:
    case: str
    size: int
    options: str = ""
    group: str = "wide"
    near: str = ""  # the fixed row that a random one was drawn for

    @property
    def text(self) -> str:
        return f"{self.case}:{self.size}:{self.options}".rstrip(":")

    @property
    def label(self) -> str:
        return f"{self.case} {size_label(self.size)} {self.options}".rstrip()

    @staticmethod
    def parse(text: str, group: str = "wide") -> "Row":
        case, size, *options = text.split(":")
        return Row(case, int(size), "".join(options), group)


def size_label(size: int) -> str:
    for unit, name in ((MI, "Mi"), (KI, "Ki"), (1_000_000, "M")):
        if size % unit == 0:
            return f"{size // unit}{name}"
    return str(size)


def sized(case: str, *sizes: int, options: str = "") -> list[Row]:
    return [Row(case, size, options) for size in sizes]


def grouped(group: str, rows: Iterable[Row]) -> list[Row]:
    return [replace(row, group=group) for row in rows]


def vectors(by_hand: str = "") -> list[Row]:
    return [
        Row("vector", 512 * KI, f"block={block},{by_hand}".rstrip(","))
        for block in (8, 2048)
    ]


FIXED = grouped(
    "fixed",
    [
        *sized("latency", 8, 4 * KI, 64 * KI, MI, 16 * MI, HUNDRED_MB),
        *sized("hostpeer", 292, MI, HUNDRED_MB),
        *sized("window", 8, 64 * KI, MI, 8 * MI),
        *sized("halo", 24_000, 780_864),
        *vectors(),
        *sized("allreduce", 8, MI, 64 * MI),
        *sized("iallreduce", MI),
        *sized("alltoall", 4 * KI, 4 * MI),
        *sized("bcast", 16 * MI),
        *sized("latency", MI, HUNDRED_MB, options="pool"),
    ],
)

BETWEEN = grouped(
    "between",
    [
        *sized("latency", 512, 16 * KI, 256 * KI, 4 * MI),
        *sized("window", 4 * KI),
        *sized("halo", 128 * KI),
        *sized("allreduce", 32 * KI),
    ],
)

# The same vector types, staged by hand in the two other ways that programs use.
VECTOR_BASELINES = grouped("baseline", [*vectors("span"), *vectors("kernel")])


def near_fixed(seed: int) -> list[Row]:
    """Each fixed row at a size drawn from 0.75 to 1.33 times its own."""
    generator = random.Random(seed)

    def drawn(row: Row) -> Row:
        grain = 8 if row.case in COLLECTIVES else 1
        if row.case == "vector":
            grain = int(row.options.removeprefix("block="))
        size = row.size * (4 / 3) ** generator.uniform(-1, 1)
        return Row(
            row.case,
            max(1, round(size / grain)) * grain,
            row.options,
            "random",
            row.text,
        )

    return [drawn(row) for row in FIXED]


LANGUAGES = sized("latency", 8, 64 * KI)

TWO_RANKS = [
    *LANGUAGES,
    *sized("latency", 1, 1001, 24_577, 1_000_003),
    *sized("latency", 4099, 1_000_003, options="misalign=1"),
    *sized("halo", 780_864, options="misalign=4"),
    *(
        Row("latency", size, kind)
        for kind in ("pool", "vmm", "managed")
        for size in (4 * KI, MI)
    ),
    *sized("halo", 8, 24_000, MI, options="persistent"),
    *sized("latency", 8, MI, options="wildcard"),
    *sized("window", 64 * KI, options="wildcard"),
    *sized("halo26", 128 * KI),
    *sized("face", 128 * KI),
    *sized("indexed", 8 * KI, 512 * KI),
]

MORE_RANKS = [
    *sized("latency", 8, MI),
    *sized("halo", 24_000, 780_864),
    *sized("halo26", 128 * KI),
    *sized("allreduce", 8, MI),
    *sized("alltoall", 4 * KI, MI),
    *sized("bcast", MI),
]

THREADS = sized("threads", 8, 24_000, MI)

TCP = [
    *sized("latency", 8, 64 * KI, MI, 16 * MI),
    *sized("window", 64 * KI),
    *sized("halo", 24_000, 780_864),
    *sized("allreduce", 8, MI),
]

STAGED = grouped(
    "staged",
    [
        *(Row(case, size) for case in COLLECTIVES for size in (8, 16 * KI, MI)),
        *sized("allreduce", 64 * MI),
        *sized("bcast", 64 * MI),
        *sized("alltoall", 32 * MI),
    ],
)

NO_IPC = grouped("no-ipc", sized("latency", 64 * KI, MI, 16 * MI, HUNDRED_MB))

HOST_CALLS = Row("calls", 8, "host", "overhead")
HELD_AFTER_SMALL = Row("held", 1, group="held")
HELD_WHEN_IDLE = Row("held", 2000, group="held")
FIRST_MESSAGE = Row("latency", 8, group="held")
FOOTPRINT = [
    FIRST_MESSAGE,
    *grouped("held", [Row("window", 4 * KI), Row("halo", 24_000), Row("allreduce", 8)]),
    HELD_AFTER_SMALL,
    *grouped("held", [Row("latency", HUNDRED_MB), Row("hostpeer", HUNDRED_MB)]),
    *grouped("held", [Row("window", 8 * MI), Row("allreduce", 64 * MI)]),
    HELD_WHEN_IDLE,
]
PENDING = [
    Row("window", 8, f"count={count}", "pending")
    for count in (100, 1000, 10_000, 100_000)
]
START_UP = grouped("start-up", [Row("halo", 8), HELD_AFTER_SMALL])
