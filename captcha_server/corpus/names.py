"""The names of categories and files, as people write them."""

import re
import unicodedata

from captcha_server.errors import CaptchaError

MAX_NAME_LENGTH = 80

_MOST_NAMES = 1000


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def name_key(name: str) -> str:
    """Reduce a name to a form that ignores case, spacing and Unicode form."""
    return tidy_name(unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()))


def name_fault(name: str) -> str | None:
    """Say why visitors could not be shown this category name."""
    if not 0 < len(tidy_name(name)) <= MAX_NAME_LENGTH:
        return f"a category name needs 1 to {MAX_NAME_LENGTH} characters"
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in tidy_name(name)):
        return "the category name has control characters or is not UTF-8"
    return None


def is_code(name: str) -> bool:
    """Say whether a category name is a data set's number for it, such as 7, class_7 or n01440764."""
    return bool(re.fullmatch(r"(?:[a-z]|class)?[ _-]?\d+|(?:n\d{8}|\d{3})[.-].+", name_key(name)))


def checked_name(name: str) -> str:
    if fault := name_fault(name):
        raise CaptchaError(f"{fault.capitalize()}.")
    return tidy_name(name)


def checked_names(text: str) -> list[str]:
    """Read two or more category names, with commas or lines between them."""
    names = {name_key(name): checked_name(name) for name in re.split(r"[,\r\n]", text) if name.strip()}
    if not 2 <= len(names) <= _MOST_NAMES:
        raise CaptchaError(f"Give 2 to {_MOST_NAMES:,} categories, with commas between them.")
    return list(names.values())


def printable(name: str) -> str:
    """Escape a file name, so that it can be stored and cannot steer the terminal that shows it."""
    if name.isprintable():
        return name
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)
