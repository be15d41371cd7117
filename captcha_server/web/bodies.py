from typing import TypeVar

import msgspec
from werkzeug import Request
from werkzeug.exceptions import BadRequest

Body = TypeVar("Body")


def json_body(request: Request, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(request.get_data(), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(str(error)) from error
