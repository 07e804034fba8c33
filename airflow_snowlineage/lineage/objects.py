"""The objects that a row names: which dataset each is, of what kind, and which to hide."""

from __future__ import annotations

from functools import lru_cache

from airflow_snowlineage.lineage.model import Dataset, Space
from airflow_snowlineage.lineage.names import parse_name
from airflow_snowlineage.lineage.rows import TRUNCATED, RecordedId, RecordedObject, object_id

AMBIGUOUS = -1
"""The ID of a name that one row gives to two objects, such as two overloads of a function."""

NAMELESS = Dataset(())
"""Stands for an object whose name is missing or cut off."""

_PLACEHOLDER_PREFIXES = ("$SYS_VIEW_", "SYS$")


@lru_cache(maxsize=2**14)
def identify(name: str, domain: str | None) -> tuple[Dataset, str]:
    """The dataset and its kind. Domains vary in case and spelling, and new ones appear."""
    kind = (domain or "table").lower().replace("_", " ")
    if kind.endswith("stage"):
        space = Space.STAGE
    elif kind.endswith(("function", "procedure")):
        space = Space.FUNCTION
    else:
        space = Space.RELATION
    return Dataset(parse_name(name), space), kind


def is_view(kind: str) -> bool:
    """Whether reading it reads other objects, so that a row names those as its bases."""
    return kind.endswith(("view", "stream"))


class Objects(dict[tuple[str | None, str | None, RecordedId], Dataset]):
    """Gives the dataset for a name, domain and ID, and keeps notes on all that it was asked for."""

    __slots__ = ("hidden", "ids", "kinds", "truncated")

    def __init__(self) -> None:
        self.kinds: dict[Dataset, str] = {}
        self.ids: dict[Dataset, int] = {}
        self.hidden: set[Dataset] = set()
        """Snowflake's placeholders, and NAMELESS."""
        self.truncated = False

    def __missing__(self, key: tuple[str | None, str | None, RecordedId]) -> Dataset:
        name, domain, recorded_id = key
        number = object_id(recorded_id)
        if number == -1 or TRUNCATED in (name, domain):
            self.truncated = True
            number = 0
        if not name or name == TRUNCATED:
            dataset = NAMELESS
            self.hidden.add(dataset)
        else:
            dataset, kind = identify(name, None if domain == TRUNCATED else domain)
            if dataset.parts[-1].startswith(_PLACEHOLDER_PREFIXES):
                self.hidden.add(dataset)
            self.kinds[dataset] = kind
            known = self.ids.get(dataset)
            self.ids[dataset] = (
                AMBIGUOUS if known and number and known != number else known or number
            )
        self[key] = dataset
        return dataset

    def named_by(self, entry: RecordedObject) -> list[Dataset]:
        """The datasets to show for an entry: one object, some locations, or none."""
        if entry.name or not (entry.location or entry.locations):
            dataset = self[entry.name, entry.domain, entry.id]
            return [] if dataset in self.hidden else [dataset]
        urls = entry.locations or entry.location or []
        urls = [urls] if isinstance(urls, str) else urls
        self.truncated |= TRUNCATED in urls
        locations = [Dataset((url,), Space.LOCATION) for url in urls if url and url != TRUNCATED]
        for location in locations:
            self.kinds[location] = "location"
            self.ids[location] = 0
        return locations
