class CaptchaError(Exception):
    """A failure that the operator can mend. Its message is one line that names the cause."""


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
    return str(error).strip().partition("\n")[0]


def cause_of(error: BaseException) -> str:
    """The first line of a database driver's own message, without the statement that SQLAlchemy adds."""
    return first_line(getattr(error, "orig", None) or error)
