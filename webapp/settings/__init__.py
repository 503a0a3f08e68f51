"""Django's settings. What differs between installations is in deployment.py."""

import warnings
from importlib.resources import files

from triga.webapp.settings.deployment import *  # noqa: F403
from triga.webapp.settings.deployment import INSTALLATION

_PACKAGE = files("triga")

ROOT_URLCONF = "triga.webapp.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "ninja",  # for its copy of Swagger UI
    "triga.webapp.accounts",
    "triga.webapp.pool",
    "triga.webapp.experiments",
    "triga.webapp.metrics",
    "triga.webapp.notices",
    "triga.webapp.studies",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "triga.webapp.accounts.middleware.SignInRequired",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [str(_PACKAGE / "templates")],
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
# Cookies ignore ports, so two servers on one machine would otherwise sign each other's users out.
SESSION_COOKIE_NAME = f"triga_session_{INSTALLATION.port}"
CSRF_COOKIE_NAME = "triga_csrf"

STATIC_URL = "/static/"
STATICFILES_DIRS = [str(_PACKAGE / "static")]
WHITENOISE_USE_FINDERS = True
# WhiteNoise's files are small, so reading one whole under ASGI is no fault.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "loggers": {"django": {"handlers": [], "level": "ERROR"}},  # to the root handler, which each service sets up
}
