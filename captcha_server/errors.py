from captcha_server.redaction import redact


class CaptchaError(Exception):
    """A failure that the operator can mend. Its message is one line that names the cause, and no secret."""

    def __str__(self) -> str:
        return redact(super().__str__())


class DamageError(CaptchaError):
    """The install's database is damaged."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The database is damaged: {fault}. `restore FILE --replace` puts a backup in its place."
        )


class SettingError(CaptchaError):
    """A failure that one setting or one field of a form is to blame for."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class NoInstallError(CaptchaError):
    """The settings name a place that holds no install."""


class UnusableError(Exception):
    """Why one file cannot be used, in words that follow its name."""


def first_line(error: object) -> str:
    """A library's message, cut to fit in one of ours."""
    return redact(str(error)).strip().partition("\n")[0]


def cause_of(error: BaseException) -> str:
    """The first line of a database driver's own message, without the statement that SQLAlchemy adds."""
    cause = getattr(error, "orig", None) or error
    if is_damage(cause):
        return str(DamageError(first_line(cause).partition(" with text ")[0]))  # The text may be a secret.
    return first_line(cause)


def database_failure(error: BaseException) -> str:
    """Describe a database driver's error in a whole sentence."""
    damaged = is_damage(getattr(error, "orig", None) or error)
    return cause_of(error) if damaged else f"The database failed: {cause_of(error)}"


def is_damage(error: BaseException) -> bool:
    """Say whether a database driver's error means that stored data is damaged."""
    in_sqlite = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
    in_postgresql = getattr(error, "sqlstate", None) in ("XX001", "XX002")
    return in_sqlite or in_postgresql or str(error).startswith("Could not decode to UTF-8")
