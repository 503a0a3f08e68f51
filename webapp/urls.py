"""The URLs of the pages and of the websocket."""

from django.contrib.auth.views import LogoutView
from django.urls import path
from django.views.generic import TemplateView

from triga.webapp.accounts import admin_views
from triga.webapp.accounts import views as accounts
from triga.webapp.api import api
from triga.webapp.comparison import views as comparison
from triga.webapp.dashboard.views import actions, details_page, import_page, launch_page, pin_form, run_list, run_page
from triga.webapp.devices import views as pool
from triga.webapp.metrics.consumers import RunConsumer
from triga.webapp.monitoring import health
from triga.webapp.monitoring import views as monitoring
from triga.webapp.projects import views as projects
from triga.webapp.studies import views as studies

urlpatterns = [
    path("", run_list.home, name="home"),
    path("healthz", health.healthz),
    path("metrics", monitoring.metrics),
    path("sign-in/", accounts.SignIn.as_view(), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("welcome/<str:token>/", accounts.welcome, name="welcome"),
    path("launch/", launch_page.launch, name="launch"),
    path("launch/plan/", launch_page.placement_panel, name="plan"),
    path("experiments/", run_list.list_runs, name="experiments"),
    path("experiments/change/", run_list.change_many, name="change-many"),
    path("compare/", comparison.compare, name="compare"),
    path("import/", import_page.import_files, name="import"),
    path("experiments/<int:pk>/", comparison.experiment, name="experiment"),
    path("experiments/<int:pk>/details/", details_page.edit_details, name="edit-details"),
    path("experiments/<int:pk>/<slug:action>/", actions.change_experiment, name="change-experiment"),
    path("runs/<int:pk>/", run_page.show_run, name="run"),
    path("runs/<int:pk>/pin/", pin_form.change_pin, name="change-pin"),
    path("runs/<int:pk>/<slug:action>/", actions.change_run, name="change-run"),
    path("studies/", studies.study_list, name="studies"),
    path("studies/new/", studies.new_study, name="new-study"),
    path("studies/<int:pk>/<slug:action>/", studies.change_study, name="change-study"),
    path("sweeps/<int:pk>/", studies.sweep, name="sweep"),
    path("pipelines/<int:pk>/", studies.pipeline, name="pipeline"),
    path("devices/", pool.devices, name="devices"),
    path("devices/<int:pk>/", pool.change_device, name="change-device"),
    path("hosts/<int:pk>/", pool.change_host, name="change-host"),
    path("account/", accounts.account, name="account"),
    path("people/", admin_views.people, name="people"),
    path("people/<int:pk>/", admin_views.change_person, name="change-person"),
    path("projects/", projects.project_list, name="projects"),
    path("projects/<int:pk>/", projects.project_page, name="project"),
    path("projects/<int:pk>/webhook/", projects.change_webhook, name="change-webhook"),
    path("audit/", admin_views.audit_log, name="audit"),
    path("api/v1/docs", TemplateView.as_view(template_name="api_docs.html"), name="api-docs"),
    path("api/v1/", api.urls),
]

websocket_urlpatterns = [path("ws/runs/<int:pk>/", RunConsumer.as_asgi())]
