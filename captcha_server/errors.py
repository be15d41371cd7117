class CaptchaError(Exception):
    """A failure that the operator can mend. Its message is one line that names the cause."""


class UnusableError(Exception):
    """Why one file cannot be used, in words that follow its name."""


def first_line(error: BaseException | None) -> str:
    """A library's message, cut to fit in one of ours."""
    return str(error).strip().partition("\n")[0]
