from flask import request


def from_here(path: str) -> str:
    """A path of ours as a relative address, which also works behind a proxy that adds a prefix."""
    return ("../" * (request.root_path + request.path)[1:].count("/") or "./") + path.removeprefix("/")
