"""Whether the sites' scans were acquired and preprocessed alike, as their operators state it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fedbold_common.models.card import Description


@dataclass(frozen=True)
class Protocols:
    differ: bool
    sentences: list[str]

    @classmethod
    def of(cls, stated: Mapping[str, Description], overall: Description) -> Self:
        """`overall` is the coordinator's word, which stands only where no site gives its own."""
        aspects = {"repetition time": _seconds, "preprocessing": lambda each: each.preprocessing}
        differ, sentences = False, []
        for aspect, read in aspects.items():
            sites_by_value = defaultdict(list)
            for name, description in stated.items():
                sites_by_value[read(description)].append(name)
            silent = ", ".join(sites_by_value.pop(None, []))
            values = [f"{value} at {', '.join(names)}" for value, names in sites_by_value.items()]
            if len(values) > 1:
                differ, text = True, f"The {aspect} differed between sites: {'; '.join(values)}"
            elif values:
                everywhere = f"{next(iter(sites_by_value))} at every site"
                text = f"The {aspect} was {values[0] if silent else everywhere}"
            elif read(overall):
                text, silent = f"The {aspect} was {read(overall)}, as the coordinator stated", ""
            else:
                text, silent = (
                    f"The sites did not state their {aspect}, which may have differed",
                    "",
                )
            sentences.append(f"{text}; {silent} did not state it." if silent else f"{text}.")
        return cls(differ, sentences)


def _seconds(description: Description) -> str | None:
    return f"{description.repetition_time:g} s" if description.repetition_time else None
