from typing import Any

from ninja import Query, Router

from triga.webapp.comparison import analysis
from triga.webapp.comparison.results import Comparison
from triga.webapp.metrics.charts.curves_api import Chosen

router = Router()


class Question(Chosen, analysis.ComparisonOptions):
    pass


@router.get("comparison", response=Comparison)
def compare(request: Any, question: Query[Question]) -> Any:
    """The settings that differ, the time to reach a return, and the statistics of Agarwal et al. (2021)."""
    return analysis.compare(question.runs(request), question)
