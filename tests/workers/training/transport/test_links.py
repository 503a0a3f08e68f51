"""Links of both kinds: order, back-pressure, closing, authentication and encryption."""

import contextlib
import socket
import threading
import time

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.typing import NDArray

from tests import harness
from tests.drills.proxy import Proxy
from triga.core import placement_constraints, work_sizes
from triga.core.protocol import LinkSettings, new_secret
from triga.kernels.transitions import Transitions, transition_dtype
from triga.workers.training.transport import interfaces, link_benchmark, network, packets
from triga.workers.training.transport.interfaces import QUEUE_LENGTH, LinkError
from triga.workers.training.transport.multiplexer import LinkClosed, Multiplexer
from triga.workers.training.transport.packets import Packet, RoleMessage

KINDS = pytest.mark.parametrize("kind", ["shared memory", "network"])


class Note(RoleMessage):
    text: str


class Numbers(RoleMessage):
    values: NDArray[np.int32]


class Steps(RoleMessage):
    transitions: Transitions


@pytest.fixture
def make_ends():
    """Makes a listening multiplexer, its endpoint, and a second multiplexer on the same host or on another."""
    with contextlib.ExitStack() as stack:

        def make(kind, secret=None):
            settings = LinkSettings(secret=new_secret(), host="a", spans_hosts=kind == "network")
            changes = {"host": "b" if kind == "network" else "a", "secret": secret or settings.secret}
            far = stack.enter_context(Multiplexer(settings))
            return far, far.listen(), stack.enter_context(Multiplexer(settings.model_copy(update=changes)))

        yield make


@given(st.lists(arrays.arrays(st.sampled_from(["u1", "f4", "f8", "i8"]), arrays.array_shapes(min_dims=0, min_side=0))))
def test_a_packet_arrives_as_it_was_packed(values):
    sent = Packet(
        "kind", {"name": "é\0", "numbers": [1, 2.5]}, {str(index): array.T for index, array in enumerate(values)}
    )
    arrived = packets.unpack(bytearray(packets.pack(sent)))
    assert arrived[:2] == sent[:2]
    for name, array in sent.arrays.items():
        np.testing.assert_array_equal(arrived.arrays[name], array, strict=True)
        assert arrived.arrays[name].flags.aligned


@KINDS
def test_messages_of_any_size_arrive_in_order_while_both_sides_send(make_ends, kind):
    far, endpoint, near = make_ends(kind)
    sizes = np.random.default_rng(0).choice([0, 5, 40_000, 3_000_000], 300, p=[0.2, 0.6, 0.19, 0.01])

    def echo():
        for _ in sizes:
            far.send(*far.receive(60))
        far.receive(60)

    thread = threading.Thread(target=echo)
    thread.start()
    link = near.connect(endpoint)
    for number, size in enumerate(sizes):
        near.send(link, Numbers(np.arange(size, dtype=np.int32) + number))
    for number, size in enumerate(sizes):
        assert np.array_equal(near.receive(60)[1].values, np.arange(size) + number)
    near.send(link, Note("done"))
    thread.join()
    assert link.kind == kind


def test_transitions_arrive_with_their_fields_and_a_frame_crosses_once(make_ends, monkeypatch):
    far, endpoint, near = make_ends("shared memory")
    link, sizes, unpack = near.connect(endpoint), [], packets.unpack
    monkeypatch.setattr(packets, "unpack", lambda data: sizes.append(len(data)) or unpack(data))
    sent = np.ones(2, transition_dtype(features=0, action_size=1, mask_size=2, image_shape=(3, 41, 41)))
    sent["next_observations"][1, 2] = 7
    for _ in range(2):
        near.send(link, Steps(sent))
        np.testing.assert_array_equal(far.receive(60)[1].transitions, sent, strict=True)
    assert [size // 41**2 for size in sizes] == [2, 0]


@KINDS
def test_a_link_that_nobody_reads_fills_up(make_ends, kind):
    _, endpoint, near = make_ends(kind)
    link = near.connect(endpoint)
    taken = 0
    for _ in range(2 * network.MAX_UNREAD):
        if link.try_send(bytes(50_000)):
            taken += 1
        else:
            time.sleep(0.0002)
    assert QUEUE_LENGTH <= taken < (1.5 * network.MAX_UNREAD if kind == "network" else 2 * QUEUE_LENGTH)
    link.close()


@KINDS
@pytest.mark.parametrize("closer", ["caller", "listener"])
def test_the_last_message_arrives_and_then_link_closed(make_ends, kind, closer):
    far, endpoint, near = make_ends(kind)
    out = near.connect(endpoint)
    near.send(out, Note("hello"))
    back, _ = far.receive(60)
    closing, link, remaining = (near, out, far) if closer == "caller" else (far, back, near)
    closing.send(link, Note("last"))
    closing.__exit__()
    assert [remaining.receive(60)[1] for _ in range(2)] == [Note("last"), LinkClosed()]


def test_another_runs_secret_gets_nothing_in(make_ends):
    far, endpoint, near = make_ends("network", secret=new_secret())
    with pytest.raises(LinkError, match="another key"):
        near.connect(endpoint)
    far, endpoint, near = make_ends("shared memory", secret=new_secret())
    near.send(near.connect(endpoint), Note("hello"))
    assert far.receive(0.3) is None
    assert near.receive(60)[1] == LinkClosed()


def test_knowing_the_public_key_is_not_enough(make_ends):
    far, endpoint, _ = make_ends("network")
    keys = network.CurveKeys(bytes.fromhex(new_secret()))
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.curve_secretkey, stranger.curve_publickey, stranger.linger = keys.secret, keys.public, 0
        stranger.curve_serverkey = network.CurveKeys(far._secret).public
        stranger.connect(f"tcp://127.0.0.1:{endpoint.port}")
        stranger.send(packets.encode(Note("hello")))
        assert far.receive(0.5) is None


def test_the_network_carries_no_plain_text_and_a_partition_cuts_the_link_at_both_ends(make_ends, monkeypatch):
    monkeypatch.setattr(interfaces, "SILENCE_SECONDS", 2.0)
    far, endpoint, near = make_ends("network")
    with contextlib.closing(Proxy("127.0.0.3", "127.0.0.1", [endpoint.port], overhear=True)) as proxy:
        near.send(near.connect(endpoint.model_copy(update={"address": "127.0.0.3"})), Note("private" * 100))
        assert far.receive(60)[1].text.startswith("private")
        assert len(proxy.overheard) > 700
        assert b"private" not in proxy.overheard
        proxy.is_open.clear()
        assert far.receive(60)[1] == near.receive(60)[1] == LinkClosed()
        proxy.is_open.set()


def test_a_role_that_is_busy_with_every_actors_reports_unread_does_not_count_as_lost(make_ends, monkeypatch):
    monkeypatch.setattr(interfaces, "SILENCE_SECONDS", 1.0)
    far, endpoint, near = make_ends("network")
    link, count = near.connect(endpoint), work_sizes.MAX_PENDING_ORDERS * placement_constraints.MAX_INSTANCES["actor"]
    for _ in range(count):
        near.send(link, Note("report"))
    assert near.receive(2.5) is None
    assert {far.receive(60)[1].text for _ in range(count)} == {"report"}


def test_a_port_comes_from_the_range_and_a_run_on_one_host_opens_none():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = [taken.getsockname()[1], harness.free_port()]
        with Multiplexer(LinkSettings(secret=new_secret(), spans_hosts=True, ports=ports)) as multiplexer:
            assert multiplexer.listen().port == ports[1]
        with (
            Multiplexer(LinkSettings(secret=new_secret(), spans_hosts=True, ports=ports[:1])) as multiplexer,
            pytest.raises(LinkError, match="--link-ports"),
        ):
            multiplexer.listen()
    with Multiplexer(LinkSettings(secret=new_secret())) as multiplexer:
        assert multiplexer.listen().port == 0


def test_the_link_benchmark_finds_the_delay_that_a_proxy_adds(make_ends):
    far, endpoint, near = make_ends("network")
    thread = threading.Thread(target=link_benchmark.echo, args=(far, 60))
    thread.start()
    with contextlib.closing(Proxy("127.0.0.3", "127.0.0.1", [endpoint.port], delay=0.03)):
        assert link_benchmark.measure(near, endpoint.model_copy(update={"address": "127.0.0.3"})).latency >= 0.03
        near.__exit__()
        thread.join()
