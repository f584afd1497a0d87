"""The gRPC link on loopback, against sites that misbehave and networks that fail."""

import logging
import queue
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime

import grpc
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.proto.message_pb2 import Message as MessageProto

from benchmarks.relay import Relay
from flame_client.link.stream import attend, new_context, open_channel
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, key_pem, pem, read_certificate
from flame_common.study.file import update
from flame_common.transport import flower, link
from flame_server.federation.link.service import open_link
from support.commands import wait_for
from support.federation import issue

PATIENCE = 90


class MockSite:
    """One stream, worked by hand."""

    def __init__(self, channel):
        self.channel, self._replies = channel, queue.SimpleQueue()
        join = channel.stream_stream(f"/{link.SERVICE}/{link.JOIN}")
        self._stream = join(iter(self._replies.get, None), metadata=link.VERSION, timeout=300)

    def request(self):
        return flower.from_bytes(next(self._stream))

    def send(self, data):
        self._replies.put(data)

    def answer(self, request, text):
        self.send(reply_to(request, text))

    def ending(self):
        with pytest.raises(grpc.RpcError) as ended:
            self.request()
        return ended.value

    def close(self):
        self._replies.put(None)
        self.channel.close()


def content(text):
    return RecordDict({"note": ConfigRecord({"text": text})})


def reply_to(request, text):
    return flower.to_bytes(Message(content(text), reply_to=request))


class Bench:
    def __init__(self, kits, stack):
        self.kits, self.stack = kits, stack
        server = Kit.open(kits / "server", "server")
        self.grid, self.port = stack.enter_context(open_link(server, "127.0.0.1:0", patient=True))

    def kit(self, name, port=None, kits=None):
        kit = Kit.open((kits or self.kits) / name, "site")
        return replace(kit, settings=update(kit.settings, port=port or self.port))

    def dial(self, channel):
        site = MockSite(channel)
        self.stack.callback(site.close)
        return site

    def join(self, name, port=None):
        site = self.dial(open_channel(self.kit(name, port)))
        wait_for(lambda: name in self.grid.connected())
        return site

    def message(self, name):
        (node,) = (n for n in self.grid.get_node_ids() if self.grid.name_of(n) == name)
        return Message(content("question"), node, "query")

    def ask(self, name):
        (message_id,) = self.grid.push_messages([self.message(name)])
        return message_id

    def reply(self, message_id):
        (reply,) = wait_for(lambda: self.grid.pull_messages([message_id]))
        return None if reply.has_error() else reply.content["note"]["text"]


@pytest.fixture
def start(tmp_path, caplog):
    caplog.set_level(logging.INFO, "flame")
    issue(tmp_path / "kits", 1, sites=["north", "south"])
    with ExitStack() as stack:
        yield lambda: Bench(tmp_path / "kits", stack)


@pytest.fixture
def bench(start):
    return start()


@pytest.mark.parametrize("holds", ["no certificate", "a foreign one", "an expired one", "no TLS"])
def test_the_handshake_refuses_a_client_that_skips_its_own_checks(bench, tmp_path, holds):
    kit = bench.kit("north")
    identity = ()
    if holds == "a foreign one":
        issue(tmp_path / "other", 1, sites=["north"])
        foreign = bench.kit("north", kits=tmp_path / "other")
        identity = key_pem(foreign.key), pem(foreign.certificate)
    elif holds == "an expired one":
        issue(bench.kits, renew=["north"], days=1e-9)
        identity = key_pem(kit.key), pem(read_certificate(kit.folder / "certificate.pem"))
    address, direct = kit.settings.address, [("grpc.enable_http_proxy", 0)]
    credentials = grpc.ssl_channel_credentials(pem(kit.authority), *identity)
    site = bench.dial(
        grpc.insecure_channel(address, direct)
        if holds == "no TLS"
        else grpc.secure_channel(address, credentials, direct)
    )
    assert site.ending().code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.PERMISSION_DENIED)
    bench.join("south")
    assert bench.grid.connected() == {"south"}


def test_a_revoked_certificate_is_refused_and_its_replacement_is_not(bench, caplog):
    stolen = bench.kit("north")
    issue(bench.kits, revoke=["north"], sites=["north"])
    assert "north was revoked" in bench.dial(open_channel(stolen)).ending().details()
    assert "north was revoked" in caplog.text
    assert not bench.grid.connected()
    bench.join("north")


def test_a_certificate_that_the_server_has_not_been_told_of_is_refused(bench, tmp_path):
    shutil.copytree(bench.kits, tmp_path / "desk")
    issue(tmp_path / "desk", sites=["east"])
    east = bench.kit("east", kits=tmp_path / "desk")
    assert "not on the server's roster" in bench.dial(open_channel(east)).ending().details()
    shutil.copytree(tmp_path / "desk" / "server", bench.kits / "server", dirs_exist_ok=True)
    bench.dial(open_channel(east))
    wait_for(lambda: bench.grid.connected() == {"east"})


def test_an_answer_in_flight_does_not_count_once_its_site_is_revoked(bench):
    north, asked = bench.join("north"), bench.ask("north")
    request = north.request()
    issue(bench.kits, revoke=["north"])
    north.answer(request, "too late")
    assert bench.reply(asked) is None
    assert "revoked" in north.ending().details()


def test_a_certificate_that_expires_during_a_study_ends_its_stream(bench, monkeypatch):
    class NextCentury(datetime):
        @classmethod
        def now(cls, zone):
            return datetime(2200, 1, 1, tzinfo=UTC)

    north = bench.join("north")
    monkeypatch.setattr("flame_server.federation.link.service.datetime", NextCentury)
    assert bench.reply(bench.ask("north")) is None
    assert "north has expired" in north.ending().details()


def test_one_site_cannot_answer_for_another(bench, caplog):
    north, south = bench.join("north"), bench.join("south")
    asked, own = bench.ask("north"), bench.ask("south")
    norths, souths = north.request(), south.request()

    south.answer(norths, "forged")
    in_own_name = MessageProto.FromString(reply_to(norths, "forged"))
    in_own_name.metadata.src_node_id = souths.metadata.dst_node_id
    south.send(in_own_name.SerializeToString())
    south.answer(souths, "south's")
    assert bench.reply(own) == "south's"  # a stream keeps its order, so both forgeries are in
    assert "south sent in another site's name" in caplog.text
    assert "stale or duplicate reply from south" in caplog.text

    north.answer(norths, "north's")
    assert bench.reply(asked) == "north's"


def with_a_value_unset(data):
    reply = MessageProto.FromString(data)
    reply.content.items[0].config_record.items[0].ClearField("value")
    return reply.SerializeToString()


@pytest.mark.parametrize("spoil", [lambda _: b"\xff" * 50, lambda d: d[:-3], with_a_value_unset])
def test_a_malformed_reply_is_refused_without_a_wait(bench, caplog, spoil):
    north, asked = bench.join("north"), bench.ask("north")
    north.send(spoil(reply_to(north.request(), "text")))
    assert bench.reply(asked) is None
    assert "Refused a malformed reply from north" in caplog.text
    assert bench.grid.connected() == {"north"}


def test_stale_and_duplicate_replies_are_refused(bench, caplog):
    north = bench.join("north")
    assert not bench.grid.send_and_receive([bench.message("north")], timeout=0)
    timed_out = north.request()
    first, second = bench.ask("north"), bench.ask("north")
    requests = north.request(), north.request()

    north.answer(timed_out, "stale")
    north.answer(requests[0], "first")
    north.answer(requests[0], "duplicate")
    north.answer(requests[1], "second")
    assert (bench.reply(second), bench.reply(first)) == ("second", "first")
    assert not bench.grid.pull_messages([timed_out.metadata.message_id])
    assert caplog.text.count("Refused a stale or duplicate reply from north") == 2


def test_a_reply_over_the_size_limit_is_refused(start, caplog, monkeypatch):
    with monkeypatch.context() as server_only:
        server_only.setattr(link, "MAX_MESSAGE_BYTES", 1 << 20)
        bench = start()
    north, south = bench.join("north"), bench.join("south")
    oversized, fitting = bench.ask("north"), bench.ask("south")
    north.answer(north.request(), "x" * (2 << 20))
    assert north.ending().code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    wait_for(lambda: "north has disconnected" in caplog.text)
    assert not bench.grid.pull_messages([oversized])
    south.answer(south.request(), "fits")
    assert bench.reply(fitting) == "fits"


def test_a_message_may_pass_the_4_mb_that_grpc_allows_by_default(bench):
    north, message = bench.join("north"), bench.message("north")
    message.content = content("x" * (9 << 20))
    (asked,) = bench.grid.push_messages([message])
    request = north.request()
    north.answer(request, request.content["note"]["text"])
    assert len(bench.reply(asked)) == 9 << 20


def test_a_restarted_site_replaces_its_old_stream_and_is_asked_again(bench):
    old, asked = bench.join("north"), bench.ask("north")
    old.request()
    new = bench.join("north")
    new.answer(new.request(), "again")
    assert bench.reply(asked) == "again"
    assert "Another client has connected with the kit of north" in old.ending().details()
    assert bench.grid.connected() == {"north"}


def test_a_client_leaves_a_server_that_sends_no_request(bench):
    with ThreadPoolExecutor(1) as pool:
        attending = pool.submit(attend, bench.kit("north"), new_context({}))
        (node,) = wait_for(bench.grid.get_node_ids)
        bench.grid.push_messages([Message(content("?"), node, "query.unheard_of")])
        with pytest.raises(FlameError, match="no request"):
            attending.result(PATIENCE)


def test_keepalives_notice_a_silent_partition_at_both_ends(start, caplog, monkeypatch):
    monkeypatch.setattr(link, "PING_SECONDS", 1)
    monkeypatch.setattr(link, "SILENCE_SECONDS", 2)
    bench = start()
    with Relay(bench.port) as network:
        north = bench.join("north", network.port)
        network.cut()
        assert north.ending().code() is grpc.StatusCode.UNAVAILABLE
        wait_for(lambda: "north has disconnected" in caplog.text)


def test_keepalives_carry_a_stream_through_long_training(start, caplog, monkeypatch):
    monkeypatch.setattr(link, "PING_SECONDS", 1)
    bench = start()
    with Relay(bench.port, idle=5) as firewall:
        north, asked = bench.join("north", firewall.port), bench.ask("north")
        request = north.request()
        time.sleep(8)  # as in training, nothing reads the stream meanwhile
        north.answer(request, "trained")
        assert bench.reply(asked) == "trained"
        assert "disconnected" not in caplog.text


@pytest.mark.slow
def test_a_message_that_takes_longer_than_a_ping_may_crosses_a_slow_link(start, monkeypatch):
    """As at 1 Mbit/s, with every time a tenth as long."""
    monkeypatch.setattr(link, "PING_SECONDS", link.PING_SECONDS // 10)
    monkeypatch.setattr(link, "SILENCE_SECONDS", link.SILENCE_SECONDS // 10)
    bench = start()
    with Relay(bench.port, rate=1e7) as network:
        north, asked = bench.join("north", network.port), bench.ask("north")
        north.answer(north.request(), "x" * (24 << 20))
        assert len(bench.reply(asked)) == 24 << 20
