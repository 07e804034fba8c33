"""The objects that a row names: which dataset each is, of what kind, and which to hide."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from airflow_snowlineage.lineage.model import Dataset, Space, parse_name
from airflow_snowlineage.lineage.rows import MARK, RecordedId, RecordedObject, object_id

AMBIGUOUS = -1
"""The ID of a name that one row gives to two objects, such as two overloads of a function."""

Key = tuple[str | None, str | None, RecordedId]
"""An object as a row gives it: name, domain and ID."""

NAMELESS = Dataset(())
"""Stands for an object whose name is missing."""

CONTAINERS = ("schema", "database")

_LOCATION = "location"
_PLACEHOLDER_PREFIXES = ("$SYS_VIEW_", "SYS$")
# What Python's tempfile makes on a worker, as write_pandas uses it. A name such as tmp_exports is
# a person's choice, unless it is in the system's own folder for temporary files.
_TEMPORARY_FOLDER = re.compile(
    r"((?:file:|(?!.*://)).*?(?:[/\\](?:(?i:te?mp)|T)[/\\]|[/\\](?!tmp_?[a-z_]+(?:[/\\.]|$))))"
    r"tmp(?=[a-z0-9_]{8}(?:[/\\.]|$))"
)
# A secret key may hold a slash, and a port is no password.
_LOGIN = re.compile(r"^(?!file:)(\w[\w+.-]*://)(?:[^/]*|[^/:]*:(?!\d+/)[^@]*)@")
_BUCKET = re.compile(r"file:/*|[^/]*://[^/]*")
_DATE = r"(?:19|20)\d\d[-/_]?(?:0[1-9]|1[0-2])[-/_]?(?:0[1-9]|[12]\d|3[01])"
_CHANGING = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    rf"|(?<!\d){_DATE}(?:[T_/ -]?\d\d(?:[:_-]?\d\d){{0,2}}(?:\.\d+)?(?:Z|\+\d\d:?\d\d)?)?(?!\d)"
    r"|(?:(?<=year=)|(?<=month=)|(?<=day=)|(?<=hour=))\d+"
)


class Mention(Struct, gc=False):
    """What one row says of one dataset."""

    dataset: Dataset
    kind: str
    id: int
    hidden: bool
    """It is one of Snowflake's placeholders, or has no name."""
    fed: set[str]
    """Its columns that are a source of some written column."""


class Objects:
    """Those that one row read, or those that it wrote."""

    __slots__ = ("by_key", "hidden", "marked", "shown")

    def __init__(self) -> None:
        self.by_key: dict[Key, Mention] = {}
        self.shown: dict[Dataset, Mention] = {}
        self.hidden: tuple[Dataset, ...] = ()
        self.marked = False
        """Something in the row looks like the mark of a cut."""

    def add(self, key: Key) -> Mention:
        name, domain, number = key
        dataset, kind, hidden = identify(name, domain)
        if type(number) is not int or not 0 <= number < 2**63:
            number = object_id(number)
            self.marked |= number == -1
            number = max(number, 0)
        if name == MARK or domain == MARK:
            self.marked = True
        mention = Mention(dataset, kind, number, hidden, set())
        if hidden:
            self.hidden += (dataset,)
        else:
            mention = self.shown.setdefault(dataset, mention)
            if number and number != mention.id:
                mention.id = AMBIGUOUS if mention.id else number
        self.by_key[key] = mention
        return mention

    def kind_of(self, dataset: Dataset) -> str:
        return self.shown[dataset].kind if dataset in self.shown else ""

    def id_of(self, dataset: Dataset) -> int:
        return self.shown[dataset].id if dataset in self.shown else 0


@lru_cache(maxsize=2**14)
def identify(name: str | None, domain: str | None) -> tuple[Dataset, str, bool]:
    """The dataset, its kind, and whether to hide it. Domains vary in case, and new ones appear."""
    kind = (domain or "table").lower().replace("_", " ")
    if not name or name == MARK:
        return NAMELESS, kind, True
    if kind == _LOCATION:
        return Dataset((_location(name),), Space.LOCATION), kind, False
    if kind == "table function" and name.count(".") < 2:
        # Every use of a built-in one has the same name, and would link tables that are unrelated.
        return Dataset((name,), Space.FUNCTION), kind, True
    if kind.endswith("stage"):
        space = Space.STAGE
    elif kind.endswith(("function", "procedure")):
        space = Space.FUNCTION
    elif kind in CONTAINERS:
        space = Space.SCHEMA
    else:
        space = Space.RELATION
    parts = parse_name(name)
    # A user's table may be called SYS$AUDIT, and is then a table in a schema like any other.
    is_users = kind == "table" and len(parts) == 3 and not parts[-1].startswith("$")
    return Dataset(parts, space), kind, parts[-1].startswith(_PLACEHOLDER_PREFIXES) and not is_users


def _location(url: str) -> str:
    """Return the place, less secrets and what differs between runs: a temporary folder, a date."""
    url = without_secrets(url)
    if temporary := _TEMPORARY_FOLDER.match(url):
        return f"{temporary[1]}*"
    bucket = url.find("/", url.find("://") + 3)
    return url if bucket < 0 else url[:bucket] + _CHANGING.sub("*", url[bucket:])


def without_secrets(url: str) -> str:
    return _LOGIN.sub(r"\1", url.partition("?")[0])


def bucket_of(dataset: Dataset) -> Dataset:
    """Cut a location to its scheme and bucket, since a folder may be named after a person."""
    if dataset.space is not Space.LOCATION:
        return dataset
    bucket = _BUCKET.match(without_secrets(dataset.parts[0]))
    name = "file://" if not bucket or bucket[0].startswith("file:") else bucket[0]
    return Dataset((name,), Space.LOCATION)


def keys_of(entry: RecordedObject) -> list[Key]:
    """The one object that an entry names, or else its locations."""
    if entry.name or not (urls := entry.locations or entry.location):
        return [(entry.name, entry.domain, entry.id)]
    return [(url, _LOCATION, None) for url in ([urls] if isinstance(urls, str) else urls)]


@lru_cache(maxsize=2**14)
def is_scratch(dataset: Dataset, transient_patterns: tuple[str, ...]) -> bool:
    """Match a pattern with a dot against the full name, and any other against its last part."""
    full, last = ".".join(dataset.parts).upper(), dataset.parts[-1].upper()
    return dataset.space not in (Space.LOCATION, Space.SCHEMA) and any(
        fnmatchcase(full if "." in pattern else last, pattern.upper())
        for pattern in transient_patterns
    )


def is_view(kind: str) -> bool:
    """Whether reading it reads other objects, so that a row names those as its bases."""
    return kind.endswith(("view", "stream"))
