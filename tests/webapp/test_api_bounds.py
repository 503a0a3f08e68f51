"""Numbers out of range are refused by name, and a list's page has a bounded size."""

import re

import pytest

from triga.webapp.api import api
from triga.webapp.dashboard.api.experiments import RUNS_LISTED


@pytest.mark.parametrize(
    ("method", "route", "status", "field"),
    [
        ("POST", "experiments/{experiment}/seeds?count=0", 422, "count"),
        ("POST", "experiments/{experiment}/seeds?count=many", 422, "count"),
        ("GET", f"runs?offset={2**63}", 422, "offset"),
        ("GET", f"runs?limit={2**63}", 422, "limit"),
        ("DELETE", "runs/{run}", 409, ""),
    ],
)
def test_a_refusal_has_problems(browser, launch, method, route, status, field):
    run = launch()
    response = browser.generic(method, f"/api/v1/{route.format(run=run.pk, experiment=run.experiment_id)}")
    assert (response.status_code, [problem["field"] for problem in response.json()["problems"]]) == (status, [field])


def test_a_field_of_a_body_is_named(browser, launch):
    response = browser.patch(f"/api/v1/runs/{launch().pk}", {"priority": "high"}, "application/json")
    assert [problem["field"] for problem in response.json()["problems"]] == ["priority"]


def test_no_whole_number_in_a_path_or_a_query_breaks_a_route(browser, host, launch):
    run = launch()
    host.finish(run, 10)
    browser.raise_request_exception, broken = False, []
    for path, methods in api.get_openapi_schema()["paths"].items():
        known = str(run.pk if "/runs/" in path else run.experiment_id)
        for method, operation in methods.items():
            if "/worker/" in path or method == "delete" or "/people" in path:
                continue
            parameters = operation.get("parameters", [])
            usual = {
                parameter["name"]: "x"
                for parameter in parameters
                if parameter["in"] == "query" and parameter["required"]
            }
            usual |= {
                parameter["name"]: run.experiment_id for parameter in parameters if parameter["name"] == "experiment"
            }
            for parameter in (parameter for parameter in parameters if "integer" in str(parameter["schema"])):
                for number in (-1, 0, 2**63):
                    route = re.sub(r"{\w+}", known, path.replace(f"{{{parameter['name']}}}", str(number)))
                    query = usual | {parameter["name"]: number}
                    if browser.generic(method.upper(), route, query_params=query).status_code >= 500:
                        broken.append((method, route, query))
    assert not broken


def test_a_page_of_experiments_holds_a_few_runs_of_each_and_counts_them_all(browser, launch):
    for seeds in (2, 100):
        launch(seeds=list(range(seeds)))
    listed = browser.get("/api/v1/experiments").json()["items"]
    assert [(experiment["run_count"], len(experiment["runs"])) for experiment in listed] == [(100, RUNS_LISTED), (2, 2)]
    assert len(browser.get(f"/api/v1/experiments/{listed[0]['id']}").json()["runs"]) == 100
