"""What the model finds for a case."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from flows import Flow, Record


class Unspecified(Exception):
    """The rules allow more than one answer."""


@dataclass
class Outcome:
    flows: dict[str, Flow] = field(default_factory=dict)
    dead_letters: Counter[str] = field(default_factory=Counter)
    """By reason."""
    placed: bool = False
    """Whether a record's partition had a say: it was late for some window, or it settled a tie in time."""

    def pick(self, extreme: Callable[..., Record], records: list[Record]) -> Record:
        """The earliest (min) or the latest (max) record: by time, then topic, partition and offset."""
        if any(each.time is None for each in records):
            raise Unspecified
        time = extreme(records, key=lambda each: each.time).time
        tied = [each for each in records if each.time == time]
        if all(each.value == tied[0].value for each in tied):
            return extreme(tied, key=lambda each: each.origin or ())
        origins = {each.origin for each in tied}
        if None in origins or len(origins) < len(tied):
            raise Unspecified
        self.placed = True
        return extreme(tied, key=lambda each: each.origin)

    def admit(self, records: list[Record], reason: Callable[[Record], str | None]) -> list[Record]:
        """Gives the records with no reason to be dead letters. The items of one source record share a letter."""
        letters: dict[object, str] = {}
        for index, each in enumerate(records):
            if found := reason(each):
                letters.setdefault(each.origin or index, found)
                self.placed |= found == "late"
        self.dead_letters.update(letters.values())
        return [each for each in records if not reason(each)]

    def timely(self, records: list[Record], allowance: int) -> list[Record]:
        return self.admit(records, lambda each: "late" if is_late(each, allowance) else None)


def is_late(record: Record, allowance: int) -> bool:
    return record.stream_time is not None and record.time < record.stream_time - allowance
