"""Keeping a gevent worker's event loop free for its other requests.

Under any other server each request has a thread of its own, and these functions only do the work.
"""

import contextvars
import io
from collections.abc import Callable

import gevent
import gevent.event
from flask import request
from gevent.monkey import is_module_patched
from werkzeug.exceptions import ClientDisconnected, RequestTimeout

_SECONDS_TO_SEND = 10


def read_body_in_time() -> None:
    """Read a small body that nothing has read yet, and give up on a client that sends it too slowly."""
    if not is_module_patched("socket"):
        return
    length = request.content_length
    with gevent.Timeout(_SECONDS_TO_SEND, RequestTimeout):
        if length is None or length > (request.max_content_length or length):
            request.get_data()  # Werkzeug's reader keeps to the limit, and refuses what is over it.
        elif len(body := request.input_stream.read(length)) < length:  # One read, in place of its several.
            raise ClientDisconnected
        else:
            request.stream = io.BytesIO(body)


def in_thread[Result](work: Callable[[], Result]) -> Result:
    """Do work that computes for long in a real thread. It cannot read the request's socket from there."""
    if not is_module_patched("socket"):
        return work()
    context, outcome = contextvars.copy_context(), gevent.event.AsyncResult()

    def run() -> None:
        try:
            outcome.set(context.run(work))
        except Exception as error:  # gevent would print a refusal's traceback as if it were a fault.
            outcome.set_exception(error)

    gevent.get_hub().threadpool.apply(run)
    result: Result = outcome.get()
    return result
