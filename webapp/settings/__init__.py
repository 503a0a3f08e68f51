"""Django's settings. What differs between installations is in deployment.py."""

import warnings
from datetime import timedelta
from importlib.resources import files

from csp.constants import NONE, SELF

from triga.webapp.settings.deployment import *  # noqa: F403

_PACKAGE = files("triga")

ROOT_URLCONF = "triga.webapp.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "triga.webapp.accounts",  # first, so that its changepassword command replaces Django's
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "ninja",  # for its copy of Swagger UI
    "triga.webapp.pool",
    "triga.webapp.experiments",
    "triga.webapp.metrics",
    "triga.webapp.notifications",
    "triga.webapp.studies",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "triga.webapp.accounts.middleware.SignInRequired",
    "triga.webapp.accounts.middleware.record_token_use",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
    "triga.webapp.middleware.idempotency.IdempotencyMiddleware",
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
CSRF_COOKIE_NAME = "triga_csrf"

# The limits on wrong passwords are in accounts/lockouts.py.
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_HANDLER = "triga.webapp.accounts.lockouts.LockoutHandler"
AXES_CLIENT_IP_CALLABLE = "triga.webapp.accounts.lockouts.address_of"
AXES_LOCKOUT_CALLABLE = "triga.webapp.accounts.lockouts.refusal"
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCK_OUT_AT_FAILURE = False  # the handler decides
AXES_RESET_ON_SUCCESS = True
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]  # what a right password resets
AXES_SENSITIVE_PARAMETERS = ["old_password", "new_password1", "new_password2"]  # Axes stores the rest of a form
AXES_DISABLE_ACCESS_LOG = True  # the audit log has each sign-in

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [NONE],
        "script-src": [SELF],
        "style-src": [SELF],
        "img-src": [SELF, "blob:", "data:"],  # a chart on its way to a PNG, and Swagger UI's icons
        "media-src": [SELF, "blob:"],
        "connect-src": [SELF],  # with websockets
        "form-action": [SELF],
        "base-uri": [NONE],
        "frame-ancestors": [NONE],
    }
}
NINJA_PAGINATION_CLASS = "triga.webapp.common.pagination.BoundedPagination"
# The limits on a body's bytes are in middleware/size_limits.py.
DATA_UPLOAD_MAX_MEMORY_SIZE = None
DATA_UPLOAD_MAX_NUMBER_FIELDS = 1000
DATA_UPLOAD_MAX_NUMBER_FILES = 500  # a folder to import can have a monitor for each environment of each seed

STATIC_URL = "/static/"
STATICFILES_DIRS = [str(_PACKAGE / "static")]
WHITENOISE_USE_FINDERS = True
# WhiteNoise's files are small, so reading one whole under ASGI is no fault.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},  # to the root handler, which each service sets up
        "django.security": {"level": "CRITICAL"},  # or any stranger could fill the log with tracebacks
        "axes": {"level": "ERROR"},  # it would call every try a failure, since each is counted first
    },
}
