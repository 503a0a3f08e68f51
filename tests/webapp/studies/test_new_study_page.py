import html
import re

from triga.webapp.accounts.models import Project
from triga.webapp.studies.models import Study


def test_another_projects_tab_keeps_the_experiment_and_what_was_typed(launch, browser):
    Project.objects.create(name="vision")
    experiment = launch(steps=1234).experiment
    page = browser.get(f"/studies/new/?clone={experiment.pk}&template=grid")
    tab = html.unescape(re.search(r'(?:href|formaction)="(\?project=vision[^"]*)"', page.content.decode())[1])
    assert browser.get(f"/studies/new/{tab}").context["yaml"] == page.context["yaml"]

    typed = page.context["yaml"].replace("seeds: 3", "seeds: 2")
    switched = browser.post(f"/studies/new/{tab}", {"yaml": typed, "switch": ""})
    assert (switched.context["yaml"], switched.context["project"].name, Study.objects.count()) == (typed, "vision", 0)
    browser.post(f"/studies/new/{tab}", {"yaml": typed})
    study = Study.objects.get()
    assert (study.project.name, study.document["spec"]["steps"], study.document["seeds"]) == ("vision", 1234, 2)
