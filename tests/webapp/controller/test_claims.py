"""What a worker is told when it claims an attempt."""

import pytest

from triga.webapp.experiments.models import Experiment, StudyControl


@pytest.mark.parametrize("is_disposable", [False, True])
@pytest.mark.parametrize("is_short", [False, True])
def test_a_claim_has_the_effects_of_a_short_run(host, launch, is_short, is_disposable):
    run = launch(resources={"memory": "2 GB"})
    Experiment.objects.update(in_study=True)
    StudyControl.objects.update(is_short=is_short, is_disposable=is_disposable)
    attempt = host.start_run(run)
    claim = host.claim
    assert (claim.waits_for_core, claim.defers_events, claim.skips_duplicate_best) == (is_short, is_short, is_short)
    assert claim.skips_last_checkpoint == (is_short and is_disposable)
    assert (attempt.cores, attempt.memory) == ((250, 5 * 10**8) if is_short else (1000, 2 * 10**9))
    assert claim.reserved.memory == 2 * 10**9
