"""The error that users see as one line."""

import difflib
from collections.abc import Iterable


class MhwaError(Exception):
    """A problem with the input or the machine, which the user can fix."""


def unknown_name(kind: str, name: str, valid: Iterable[str], compare_as: str = "") -> MhwaError:
    """Build the error for a name that does not exist, naming the nearest one that does."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    typed = (compare_as or name).lower()
    nearest = difflib.get_close_matches(typed, by_lower_case, n=1, cutoff=0)[0]
    return MhwaError(f"unknown {kind} {name!r}; did you mean {by_lower_case[nearest]!r}?")


RESTORE = "restore it from a copy"


def damaged(path: object, cause: BaseException | str, advice: str = RESTORE) -> MhwaError:
    detail = cause if isinstance(cause, str) else first_line(cause)
    return MhwaError(f"{path} is missing or damaged ({detail}); {advice}")


def first_line(error: BaseException) -> str:
    """Shorten a library's message so that it fits in one of ours."""
    return next(iter(str(error).splitlines()), type(error).__name__)
