import msgspec
from werkzeug import Request
from werkzeug.exceptions import BadRequest


def json_body[Body](request: Request, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(request.get_data(), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(str(error)) from error
