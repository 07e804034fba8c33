"""After ``snowlineage rerun``, a generated pipeline is as if its source had never been bad.

Set RERUN_PIPELINES for more seeds.
"""

import os
import re
from functools import cache

import pytest

from airflow_snowlineage.sandbox import Sandbox
from tests.rerun.pipelines import Pipeline, World

SEEDS = range(int(os.environ.get("RERUN_PIPELINES", "25")))


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    with Sandbox() as sandbox:

        @cache
        def outcome_of(seed):
            return World(sandbox, Pipeline(seed)).play(tmp_path_factory.mktemp(f"seed{seed}-"))

        yield outcome_of


def faults_of(outcome):
    pipeline, status = outcome.pipeline, outcome.status
    if status not in (0, 1):
        yield f"It exited {status}."
    elif status and pipeline.is_all_airflow and pipeline.is_whole:
        yield "It exited 1, though Airflow ran every writer and the last round is whole."

    for name in outcome.wrong(outcome.after):
        # The name of a table begins that of its build, which must not count for it.
        is_admitted = status == 1 and re.search(rf"\b{re.escape(name)}\b", outcome.output)
        if name not in outcome.after and name in outcome.before:
            yield f"{name} is gone."
        elif not is_admitted:
            found = sorted(outcome.after[name].elements()) if name in outcome.after else "missing"
            wanted = sorted(outcome.clean[name].elements())
            yield f"{name} is wrong, and it did not say so.\n  is:    {found}\n  clean: {wanted}"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rerun_mends_every_table_or_names_it(outcome_of, seed):
    outcome = outcome_of(seed)
    if faults := list(faults_of(outcome)):
        pytest.fail("\n".join([*faults, "", str(outcome)]), pytrace=False)


# Run by itself, this plays every seed.
@pytest.mark.timeout(600 + 10 * len(SEEDS))
def test_most_pipelines_are_spoilt_and_most_of_those_are_rerun_to_the_end(outcome_of):
    statuses = {seed: outcome_of(seed).status for seed in SEEDS}
    spoilt = [seed for seed in SEEDS if outcome_of(seed).wrong(outcome_of(seed).before)]
    assert len(spoilt) > len(SEEDS) / 2
    for seeds in (SEEDS, spoilt):
        stopped = [seed for seed in seeds if statuses[seed]]
        assert len(stopped) < len(seeds) / 2, f"These seeds did not exit 0: {stopped}"
