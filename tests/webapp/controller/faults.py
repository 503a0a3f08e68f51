"""Injects faults into the controller's jobs."""

from triga.webapp.common import broker


def fail(*_):
    raise RuntimeError("It broke")


def fail_for(monkeypatch, module, name, is_faulty, error=RuntimeError):
    original = getattr(module, name)

    def replacement(first, *rest):
        if is_faulty(first):
            raise error("It broke")
        return original(first, *rest)

    monkeypatch.setattr(module, name, replacement)


def decide(controller):
    broker.wake_controller()
    controller.run_pass()
