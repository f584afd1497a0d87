"""What both ends of the gRPC link agree on: one stream of serialised Flower messages a site."""

from flame_common import __version__
from flame_common.transport.wire import MAX_MESSAGE_BYTES

SERVICE = "flame.Link"
JOIN = "Join"  # the stream
CHECK = "Check"  # would this site be let in? It disturbs no running client.
# Metadata, which any two versions can read, unlike each other's messages.
VERSION = (("version", __version__),)

# Pings keep a firewall's idle timer from firing during long training, and expose a silent cut.
PING_SECONDS = 10
# How long a ping may go unanswered. It queues behind data (grpc/grpc#22963), and a proxy can hold
# the whole window below, which takes 67 seconds at 1 Mbit/s.
SILENCE_SECONDS = 120


def channel_options() -> list[tuple[str, int | str]]:
    return [
        ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.keepalive_time_ms", PING_SECONDS * 1000),
        ("grpc.keepalive_timeout_ms", SILENCE_SECONDS * 1000),
        ("grpc.http2.ping_timeout_ms", SILENCE_SECONDS * 1000),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", PING_SECONDS * 500),
        # A window that fits a whole update spares a slow link several round trips a message.
        ("grpc.http2.lookahead_bytes", 8 << 20),
        # gRPC would widen it on a slow link too, and a ping could then wait without bound.
        ("grpc.http2.bdp_probe", 0),
    ]
