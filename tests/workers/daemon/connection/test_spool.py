from triga.core.placement_constraints import FUSED
from triga.core.protocol import Acknowledgement, Ended, Envelope, EventOffset, Log
from triga.workers.daemon.connection.spool import Spool


def take_unsent(spool):
    return [Envelope.model_validate_json(text) for text in spool.take_unsent()]


def offset(sequence):
    return EventOffset(attempt=1, role=FUSED, sequence=sequence)


def test_events_are_sent_once_and_again_on_request(tmp_path):
    spool = Spool(tmp_path / "spool")
    for line in "abc":
        spool.append(1, Log(line=line))
    assert [envelope.sequence for envelope in take_unsent(spool)] == [1, 2, 3]
    assert (take_unsent(spool), spool.sent_offsets()) == ([], [offset(3)])
    spool.acknowledge(Acknowledgement(stored=[offset(1)], resend=[offset(1)]))
    assert [envelope.event.line for envelope in take_unsent(spool)] == ["b", "c"]
    spool.acknowledge(Acknowledgement(closed=[1]))
    assert spool.sent_offsets() == []


def test_a_restarted_worker_sends_what_was_left_and_ends_what_was_running(tmp_path):
    spool = Spool(tmp_path / "spool")
    for line in "abc":
        spool.append(1, Log(line=line))
    spool.append(2, Ended(state="finished"))
    spool.acknowledge(Acknowledgement(stored=[offset(3)]))
    spool.close()
    left = [
        (envelope.attempt, envelope.sequence, getattr(envelope.event, "state", None))
        for envelope in take_unsent(Spool(tmp_path / "spool"))
    ]
    assert left == [(1, 3, None), (1, 4, "lost"), (2, 1, "finished")]


def test_a_stale_acknowledgement_cannot_ask_for_what_is_gone(tmp_path):
    """Acknowledgements are handled by several threads, so an older one can come last."""
    spool = Spool(tmp_path / "spool")
    for line in "abc":
        spool.append(1, Log(line=line))
    take_unsent(spool)
    spool.acknowledge(Acknowledgement(stored=[offset(3)]))
    spool.acknowledge(Acknowledgement(stored=[offset(0)], resend=[offset(0)]))
    assert [envelope.sequence for envelope in take_unsent(spool)] == [3]


def test_events_wait_in_memory_while_the_disk_is_full(tmp_path):
    spool = Spool(tmp_path / "spool")
    spool._database.execute("PRAGMA max_page_count = 4")
    for _ in range(50):
        spool.append(1, Log(line="x" * 1000))
    assert len(take_unsent(spool)) == 50
    spool._database.execute("PRAGMA max_page_count = 1000")
    spool.close()
    assert len(take_unsent(Spool(tmp_path / "spool"))) == 51
