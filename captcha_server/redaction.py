"""Keeping secrets out of error messages and logs, which often quote a library or the operator's input."""

import re

_HIDDEN = "***"
_SHORTEST_KNOWN = 8  # A shorter one would also match ordinary words, and the gaps would give it away.
_SECRET_FORMS = re.compile(
    r"""
    (?P<user>://[^\s:/@]*:) \S+ (?=@)                                 # The password in a URL.
    | (?P<field>(?:password|[?&](?:secret|token|key))=) (?:'[^']*'|[^\s&]+)
    | (?P<scheme>\bBearer\ ) [^\s'"]+
    | \b0x[0-9a-f]{40}\b                                              # A site's secret.
    | \bhf_[A-Za-z0-9]{30,}                                           # A model hub's token.
    """,
    re.VERBOSE,
)

_known: frozenset[str] = frozenset()


def register_secret(secret: str | None) -> None:
    """Have `redact` hide this value wherever it appears, for the life of the process."""
    global _known
    if secret and len(secret := secret.strip()) >= _SHORTEST_KNOWN:
        _known |= {secret}


def redact(text: str) -> str:
    """Hide every registered secret, and whatever has the form of one."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return _SECRET_FORMS.sub(rf"\g<user>\g<field>\g<scheme>{_HIDDEN}", text)
