"""Files that can be read in several ways, above all text whose encoding is not stated."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from captcha_server.corpus.names import printable
from captcha_server.errors import CaptchaError, SettingError

_EAST_ASIAN = {"cp932": "Japanese", "gbk": "Chinese", "cp950": "traditional Chinese", "cp949": "Korean"}
# Windows writes the names in a zip in its DOS code page, and text files in another.
_FOR_NAMES = {
    "cp850": "Western European",
    "cp866": "Cyrillic",
    **_EAST_ASIAN,
    "cp852": "Central European",
    "cp857": "Turkish",
    "cp737": "Greek",
    "cp1252": "Western European",
    "cp1251": "Cyrillic",
}
_FOR_TEXT = {
    "cp1251": "Cyrillic",
    **_EAST_ASIAN,
    "cp1250": "Central European",
    "cp1252": "Western European",
    "cp1253": "Greek",
    "cp1254": "Turkish",
    "mac_roman": "Mac",
}
_ACCENTED = "[àáâãäåæçèéêëìíîïñòóôõöøùúûüßœ]"
# A lone accented letter, one or two inside a Latin word, or punctuation that does not begin a word. Other
# scripts, when they are read as Windows-1252, come out as rows of such letters and as stray symbols.
_WESTERN = re.compile(
    rf"(?<![^\x00-\x7f])(?:{_ACCENTED}|(?<=[a-z]){_ACCENTED}{{2}}|{_ACCENTED}{{2}}(?=[a-z])"
    r"|(?<=[a-z])\u2019|\xa0|[\u2013\u2014\u2019\u201c\u201d…€£°«»](?![@-~]))(?![^\x00-\x7f])",
    re.IGNORECASE,
)
_SAMPLE_LENGTH = 24


class AmbiguousError(SettingError):
    """Input with several readings. `name` is the option that settles it, and `choices` its likely values."""

    def __init__(self, name: str, message: str, choices: Mapping[str, str]) -> None:
        super().__init__(name, message)
        self.choices = choices


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode a text file. Without `encoding`, it must be Unicode or plainly Windows-1252."""
    with suppress(UnicodeDecodeError):
        return _decode(data, encoding) if encoding else data.decode(json.detect_encoding(data))
    with suppress(UnicodeDecodeError):
        if _WESTERN.sub("", text := data.decode("cp1252")).isascii():
            return text
    raise _unknown_encoding("The file is not in UTF-8, and does not say what it is in.", data, _FOR_TEXT)


def decode_names(names: Sequence[str], encoding: str | None) -> list[str]:
    """Decode those file names that hold escaped bytes, as Python gives a name that is not UTF-8."""
    escaped = {name: name.encode(errors="surrogateescape") for name in names if _is_escaped(name)}
    if escaped and not encoding:
        message = "The names of the files are not in UTF-8, and nothing says what they are in."
        raise _unknown_encoding(message, b"\n".join(escaped.values()), _FOR_NAMES)
    return [_decode(escaped[name], encoding) if encoding and name in escaped else name for name in names]


def _is_escaped(name: str) -> bool:
    return bool(re.search("[\udc80-\udcff]", name))


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise CaptchaError(f"There is no encoding {encoding!r}.") from None
    except UnicodeError:
        raise CaptchaError(f"The text is not in the encoding {encoding}.") from None


def _unknown_encoding(message: str, data: bytes, encodings: Mapping[str, str]) -> AmbiguousError:
    """Offer each encoding that fits, with the first words that are not ASCII as it reads them."""
    choices = {}
    for encoding, language in encodings.items():
        with suppress(UnicodeDecodeError):
            pieces = (match[0] for match in re.finditer(r'[^\r\n\t,;"/\\]+', data.decode(encoding)))
            sample = next(piece for piece in pieces if not piece.isascii())
            choices[encoding] = f"{printable(sample[:_SAMPLE_LENGTH])} ({language})"
    return AmbiguousError("encoding", message, choices)
