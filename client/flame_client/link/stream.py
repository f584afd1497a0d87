"""The hospital's end of the gRPC link. It only ever dials out."""

import queue
from collections.abc import Callable

import grpc
from flwr.app import Context, RecordDict, UserConfig

from flame_client.app import app
from flame_client.link.proxy import proxy_for
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, key_pem, pem
from flame_common.transport import flower
from flame_common.transport.link import JOIN, SERVICE, VERSION, channel_options


def open_channel(kit: Kit) -> grpc.Channel:
    credentials = grpc.ssl_channel_credentials(
        pem(kit.authority), key_pem(kit.key), pem(kit.certificate)
    )
    options = channel_options()
    # Each site in a process gets its own connection, and redialling is the caller's business.
    options += [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
    options.append(("grpc.enable_http_proxy", 0))  # `proxy_for` reads the settings instead
    if proxy := proxy_for(kit.settings):
        options += proxy.channel_options(kit.settings)
        return grpc.secure_channel(proxy.address, credentials, options)
    return grpc.secure_channel(kit.settings.address, credentials, options)


def new_context(node_config: UserConfig) -> Context:
    return Context(run_id=0, node_id=0, node_config=node_config, state=RecordDict(), run_config={})


def _answer(request: bytes, context: Context) -> bytes:
    try:
        return flower.to_bytes(app(flower.from_bytes(request), context))
    except ValueError:  # no Flower message, or of a type that the app does not take
        raise FlameError("The server sent something that is no request. Tell the admin.") from None


def attend(
    kit: Kit,
    context: Context,
    on_joined: Callable[[], None] = lambda: None,
    must_leave: Callable[[], bool] = lambda: False,
) -> None:
    """Answer requests until the study ends. Raises `grpc.RpcError` if the stream ends otherwise."""
    replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    with open_channel(kit) as channel:
        join: grpc.StreamStreamMultiCallable[bytes, bytes]
        join = channel.stream_stream(f"/{SERVICE}/{JOIN}")
        requests = join(iter(replies.get, None), metadata=VERSION)
        try:
            if requests.initial_metadata():
                on_joined()
            for request in requests:
                replies.put(_answer(request, context))
                if must_leave():
                    replies.put(None)  # the server reads that last reply, then ends the stream
        finally:
            replies.put(None)
