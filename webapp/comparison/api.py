from typing import Any

from ninja import Query, Router

from triga.webapp.comparison import analysis
from triga.webapp.comparison.results import Comparison
from triga.webapp.metrics.charts.curves_api import RunsQuery

router = Router()


class ComparisonQuery(RunsQuery, analysis.ComparisonOptions):
    pass


@router.get("comparison", response=Comparison, by_alias=True)
def compare(request: Any, query: Query[ComparisonQuery]) -> Any:
    """Returns the settings that differ, the time to reach a return, and the statistics of Agarwal et al. (2021)."""
    return analysis.compare(query.find_runs(request), query)
