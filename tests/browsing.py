"""Watches a page in Chromium for errors."""

import contextlib


@contextlib.contextmanager
def faultless(page):
    """Fails on an uncaught error, and on anything that the content security policy blocked."""
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.expose_function("reportViolation", lambda description: errors.append(description))
    page.add_init_script(
        """addEventListener("securitypolicyviolation", (event) =>
            reportViolation(`${event.effectiveDirective} blocked ${event.blockedURI} at ${event.documentURI}`), true)"""
    )
    yield page
    assert not errors, errors
