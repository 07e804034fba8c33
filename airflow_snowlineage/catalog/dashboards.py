"""A dashboard as a name: it stands for the columns that its queries have read."""

from __future__ import annotations

from datetime import timedelta

from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.record import DAYS, Record
from airflow_snowlineage.catalog.words import listed
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import WHOLE, Column
from airflow_snowlineage.lineage.usage import Reading
from airflow_snowlineage.store.accesses import read_by_dashboard
from airflow_snowlineage.store.reads import dashboard_labels

_LATELY = timedelta(days=32)


def find_dashboards(view: VisibleGraph, text: str) -> list[str]:
    """Return those with all these words in their labels. Only who may read every DAG sees any."""
    words = text.casefold().split()
    labels = dashboard_labels(view.conn) if view.visible is None and words else []
    return sorted(label for label in labels if all(word in label.casefold() for word in words))


def _labels_fitting(view: VisibleGraph, name: str | Match) -> list[str]:
    """Return the label that the name is, or is the end of. Most names fit none."""
    if not isinstance(name, str) or " " not in name.strip() or '"' in name:
        return []
    wanted = f" {' '.join(name.casefold().split())}"
    labels = [own for own in find_dashboards(view, name) if f" {own.casefold()}".endswith(wanted)]
    labels = [own for own in labels if f" {own.casefold()}" == wanted] or labels
    if labels[1:]:
        raise InputError(f"{name!r} fits several dashboards: {listed(labels)}. Name one in full.")
    return labels


def dashboard_readings(view: VisibleGraph, name: str, account: str | None) -> list[Reading]:
    labels = _labels_fitting(view, name)
    if not (starts := _columns_read(view, labels, account)):
        return []
    readings = Record(view, starts[0].account, DAYS).readers_of(own.column for own in starts)
    return [own for own in readings if own.reader.label in labels]


def resolve_dashboard(view: VisibleGraph, name: str | Match, account: str | None) -> list[Match]:
    """Return nothing if the name is not a dashboard's label, or the end of one."""
    return _columns_read(view, _labels_fitting(view, name), account)


def _columns_read(view: VisibleGraph, labels: list[str], account: str | None) -> list[Match]:
    reads = [own for label in labels for own in read_by_dashboard(view.conn, label)]
    reads = [(key, seen) for key, seen in reads if account in (None, key)]
    if not reads:
        return []
    key, latest = max(((key, seen.last) for key, seen in reads), key=lambda own: own[1])
    columns = {
        Column(seen.access.other, column)
        for owner, seen in reads
        if owner == key and seen.last > latest - _LATELY and seen.access.other
        for column in seen.access.columns or [WHOLE]
    }
    return [Match.of(key, column) for column in sorted(columns)]
