"""Ask as few holders as will do, and others when one is late."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dask_coded.backups.quorum import Quorum
from dask_coded.backups.workers.judging import pace, typical
from dask_coded.backups.workers.phases import WorkerPhase
from dask_coded.matmul.any_k.tile_state import Progress, Prospect, enough, ranked, with_spares


class Ask(NamedTuple):
    slot: int
    together: tuple[int, ...] = ()  # the slots that a joint answer is for


@dataclass
class Round:
    quorum: Quorum
    is_joint: bool
    spares: int = 0
    turn: int = 0
    asked: dict[Ask, float] = field(default_factory=dict)  # when
    answered: dict[Ask, float] = field(default_factory=dict)  # after how many seconds

    def progress(self, slot: int) -> Progress:
        if any(ask.slot == slot for ask in self.answered):
            return Progress.DONE
        return Progress.STARTED if any(ask.slot == slot for ask in self.asked) else Progress.SPARE

    def result(self, prospects: Mapping[int, Prospect]) -> list[Ask] | None:
        """Answers that suffice, if there are any."""
        if self.is_joint:
            sets = ([Ask(slot, ask.together) for slot in ask.together] for ask in self.answered)
            return next((asks for asks in sets if self.answered.keys() >= set(asks)), None)
        slots = [slot for slot in ranked(self.quorum, prospects, 0) if Ask(slot) in self.answered]
        chosen = enough(self.quorum, prospects, slots)
        return list(map(Ask, chosen)) if chosen else None

    def review(self, prospects: Mapping[int, Prospect], now: float) -> list[Ask] | None:
        """Whom to ask now. None if the workers that can answer do not suffice."""
        slots = ranked(self.quorum, prospects, self.turn)
        usable = [slot for slot in slots if prospects[slot].phase is not WorkerPhase.FROZEN]
        if not (chosen := enough(self.quorum, prospects, usable)):
            return None
        if self.is_joint:
            asks = [Ask(slot, tuple(sorted(chosen))) for slot in chosen]
        else:
            sound = [slot for slot in usable if slot in chosen or not prospects[slot].phase]
            asks = list(map(Ask, with_spares(chosen, sound, self.spares)))
        fresh = [ask for ask in asks if ask not in self.asked]
        self.asked.update(dict.fromkeys(fresh, now))
        return fresh

    def late(self, now: float, patience: float, before: float | None) -> list[Ask]:
        """By the others' answers. One that is asked alone goes by what such answers took before."""
        usual = typical(list(self.answered.values()))
        usual = before if usual is None and self.quorum.fewest == 1 else usual
        pending = (ask for ask in self.asked if ask not in self.answered and usual is not None)
        return [ask for ask in pending if pace(now - self.asked[ask], usual or 0, patience)]
