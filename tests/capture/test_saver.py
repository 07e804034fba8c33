from datetime import UTC, datetime

from airflow_snowlineage.capture.saver import Saver
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Report, Scope
from airflow_snowlineage.store.tasks import list_attempts


def test_a_second_thread_may_wait_before_the_first_has_started_the_thread(tmp_path, monkeypatch):
    monkeypatch.setattr("airflow_snowlineage.capture.saver.MAX_WAIT", 10)
    path = tmp_path / "store.db"
    report = Report(AttemptKey("dag", "run", "task", -1, 1), datetime.now(UTC), None, ())
    saver = Saver(Settings(store_path=str(path)), lambda saved: (report, 0))
    saver.wait_until_prepared()
    saver.start()
    assert saver.flush(last=True)
    with Store.open(f"sqlite:///{path}") as store, store.reading() as conn:
        assert [attempt.key for attempt in list_attempts(conn, Scope())] == [report.key]
