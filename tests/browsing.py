"""What every test in Chromium watches for."""

import contextlib


@contextlib.contextmanager
def faultless(page):
    """Fails on an uncaught error, and on anything that the content security policy had to stop."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.expose_function("violated", lambda what: faults.append(what))
    page.add_init_script(
        """addEventListener("securitypolicyviolation", (it) =>
            violated(`${it.effectiveDirective} stopped ${it.blockedURI} at ${it.documentURI}`), true)"""
    )
    yield page
    assert not faults, faults
