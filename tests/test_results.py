"""The page of benchmarks shows what docs/results holds."""

import json

import pytest
from PIL import Image

from benchmarks import chart, results
from benchmarks.many_streams import keeps_up, largest
from benchmarks.page import MARKED, PAGE, with_tables
from benchmarks.tables import summary, table


def test_the_tables_are_those_of_the_data():
    page = PAGE.read_text()
    assert with_tables(page, results.FOLDER) == page, "run: python -m benchmarks.page"
    assert {path.stem for path in results.FOLDER.iterdir()} <= {found[2] for found in MARKED.finditer(page)}


def test_the_chart_is_that_of_the_data():
    with Image.open(PAGE.with_name("speed.png")) as picture:
        assert json.loads(picture.info["Description"]) == chart.leads(results.read(results.FOLDER, "warm"))


def measured(contender, run, lead=None, model="m"):
    row = {"model": model, "length": 10, "contender": contender, "encode": [8], "decode": [4], "megabytes": 100}
    ours = {"share_of_peak": [0.5, 0.25], "peak_gflops": 500}
    return row | ({"lead": lead, "same_tokens": 1} if lead else ours) | {"run": run}


def test_a_rerun_replaces_its_rows_and_leads_are_within_a_run(tmp_path):
    first = [measured("audiotok", "a"), measured("old", "a", [1.1, 1.1]), measured("audiotok", "a", model="n")]
    second = [measured("audiotok", "b"), measured("x", "b", [2, 5]), measured("OpenVINO", "b", [3, 4])]
    for row in first + second:
        results.record(tmp_path, "warm", row)
    rows = results.read(tmp_path, "warm")
    assert rows == [second[0], first[1], *second[1:], first[2]]
    assert chart.leads(rows) == {"m": [2, 4]}
    assert "| x, OpenVINO | 8.0, 4.0 | 2.0x, 4.0x | 50%, 25% of 500 |" in table("warm", rows)
    assert summary(rows).splitlines()[2:] == ["| m | 8.0, 4.0 | 2.0x, 5.0x | 3.0x, 4.0x |"]


def test_each_cpu_keeps_its_own_rows(tmp_path):
    for run in ("Monday, one (AVX2)", "Monday, other (AVX512)", "Friday, one (AVX2)"):
        results.record(tmp_path, "warm", measured("audiotok", run))
    rows = results.read(tmp_path, "warm")
    assert [row["run"] for row in rows] == ["Friday, one (AVX2)", "Monday, other (AVX512)"]
    assert table("warm", rows).count("| model |") == 2


def test_the_headline_is_from_one_cpu():
    runs = [("x, few (AVX512)", "m"), ("x, many (AVX2)", "m"), ("x, many (AVX2)", "n")]
    rows = [
        measured(who, run, lead, model)
        for number, (run, model) in enumerate(runs, 1)
        for who, lead in (("audiotok", None), ("OpenVINO", [number, number]))
    ]
    assert chart.leads(rows[::-1]) == chart.leads(rows) == {"m": [2, 2], "n": [3, 3]}


@pytest.mark.parametrize("most", [0, 1, 2, 11, 32, 33])
def test_the_largest_count_of_streams_is_found(most):
    assert largest(lambda count: count <= most) == most


@pytest.mark.parametrize(("late", "expected"), [(2, True), (3, False)])
def test_one_step_in_a_hundred_may_be_late(late, expected):
    assert keeps_up(iter([81] * late + [80] * (200 - late)), 80) == expected
