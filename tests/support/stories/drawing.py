"""Draw a story from a seed."""

from dataclasses import dataclass
from random import Random

from tests.support.effects import WRITERS

WORKERS = 6
KINDS = "single", "chained", "vectors", "partners", "reencoded", "protected", "writes"
FAULTS = "slow", "freeze", "stall", "kill"  # a stall is a freeze that ends
UPKEEP = "pause", "grow", "retire", "replicate", "rebalance"
COMPANY = "thread", "client", "cancel", "drop", "unrelated"
_CODES = (1, 1, 1), (2, 1, 1), (2, 2, 1), (1, 1, 2), (1, 3, 1), (3, 1, 1)


@dataclass(frozen=True)
class Event:
    name: str
    after: int  # so many tasks have begun or ended
    worker: int
    seconds: float  # that it lasts, if it ends
    prefix: str = ""  # a fault strikes the worker of such a task
    state: str = "processing"


@dataclass(frozen=True)
class Story:
    seed: int
    kind: str
    shape: tuple[int, int, int]
    chunks: tuple[int, int, int]
    numbers: tuple[int, int, int]  # m, n and p
    stragglers: int
    peer_to_peer: bool
    events: tuple[Event, ...]
    writer: str  # with which a job that writes ends

    @property
    def can_be_rescued(self):
        """Whether we must finish while its frozen workers stay so. These ask every worker."""
        asking = {"retire", "replicate", "rebalance"} & {event.name for event in self.events}
        return not (self.peer_to_peer or asking or self.kind == "writes")  # a write may have begun


def draw(seed, kind=None):
    random = Random(seed)
    kind = kind or random.choice(KINDS)
    shape = tuple(random.randint(20, 120) for _ in range(3))
    stragglers = random.choice([1, 2, 2])

    def event(name):
        prefix = random.choice(["", "", "coded", "coded-multiply", "coded-decode", "coded-shard"])
        if kind == "writes":  # Dask itself runs a task again if its worker leaves
            name = {"kill": "freeze", "retire": "grow"}.get(name, name)
            prefix = random.choice(["", "", "", "coded-feed"])
        return Event(
            name,
            after=random.randrange(3 if prefix and name in FAULTS else 24),
            worker=random.randrange(WORKERS),
            seconds=random.choice([0.1, 0.5, 2.0]),
            prefix=prefix,
            state=random.choice(["processing", "memory"]),
        )

    names = random.choices(FAULTS, k=random.randint(kind == "writes", stragglers))
    names += random.choices(UPKEEP, k=random.randint(0, 2))
    names += random.choices(COMPANY, k=random.randint(0, 3))
    return Story(
        seed,
        kind=kind,
        shape=shape,
        chunks=tuple(-(-size // random.randint(1, 3)) for size in shape),
        numbers=random.choice(_CODES),
        stragglers=stragglers,
        peer_to_peer=random.random() < 0.15 and kind != "writes",  # plain Dask may hang on both
        events=tuple(map(event, names)),
        writer=random.choice(list(WRITERS)),
    )
