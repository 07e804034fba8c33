"""Generated pipelines whose sources go bad before their second night."""

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.store.database import Store
from tests.time.pipelines import COLUMNS, RAW, Pipeline
from tests.time.test_pipelines import Nights, short


@pytest.mark.parametrize("seed", range(10))
def test_the_rerun_list_leads_wherever_the_bad_data_went(seed, tmp_path):
    pipeline = Pipeline(seed)
    nights = Nights(pipeline)
    nights.run()
    went_bad = nights.now
    nights.run()
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        nights.add(store, [*nights.reports, *nights.rows])
        catalog, found = Catalog(store), set()
        for origin in (f"{table}.{column}" for table in RAW for column in COLUMNS):
            if catalog.search(f"DB.S.{origin}").matches:
                reruns = catalog.reruns(f"DB.S.{origin}", went_bad)
                assert all(rerun.at >= went_bad for rerun in reruns.tasks if rerun.moves)
                found |= {(origin, short(target)) for _, target in reruns.graph.edges}
    assert {
        each for each in found if each[1].partition(".")[0] in pipeline.methods
    } == pipeline.data()
