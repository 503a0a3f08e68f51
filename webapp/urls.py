from django.contrib.auth.views import LogoutView
from django.urls import path

from triga.webapp import health
from triga.webapp.accounts import views as accounts
from triga.webapp.api import api
from triga.webapp.experiments import launch_views
from triga.webapp.experiments import views as experiments
from triga.webapp.metrics.consumers import RunConsumer
from triga.webapp.pool import views as pool

urlpatterns = [
    path("", experiments.home, name="home"),
    path("healthz", health.healthz),
    path("sign-in/", accounts.SignIn.as_view(), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("welcome/<str:token>/", accounts.welcome, name="welcome"),
    path("launch/", launch_views.launch, name="launch"),
    path("experiments/", experiments.experiment_list, name="experiments"),
    path("experiments/<int:pk>/", experiments.experiment, name="experiment"),
    path("experiments/<int:pk>/stop/", experiments.stop_experiment, name="stop-experiment"),
    path("experiments/<int:pk>/delete/", experiments.delete_experiment, name="delete-experiment"),
    path("runs/<int:pk>/", experiments.run, name="run"),
    path("runs/<int:pk>/stop/", experiments.stop_run, name="stop-run"),
    path("runs/<int:pk>/delete/", experiments.delete_run, name="delete-run"),
    path("devices/", pool.devices, name="devices"),
    path("devices/<int:pk>/", pool.change_device, name="change-device"),
    path("api/v1/", api.urls),
]

websocket_urlpatterns = [path("ws/runs/<int:pk>/", RunConsumer.as_asgi())]
