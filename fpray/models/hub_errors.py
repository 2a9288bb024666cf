"""The hub's errors in our own words, which name the cause and can't hold a token. Those that pass are waited out."""

import errno
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from fpray.core.errors import JobError, RunError
from fpray.core.uris import patiently

PATIENCE_SECONDS = 360.0
"""The hub counts requests over five minutes."""
HOW_TO_LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN."
DROPPED_CONNECTIONS = ("ConnectTimeout", "ReadError", "ReadTimeout", "RemoteProtocolError", "ConnectionResetError")
"""By name, as the hub's client has changed its HTTP library more than once."""
T = TypeVar("T")


def from_hub(repository: str, key: str, ask: Callable[[], T]) -> T:
    """What `ask` gets from this repository, which the setting `key` names."""
    return patiently(partial(_once, repository, key, ask), f"The hub's {repository}", PATIENCE_SECONDS)


def _once(repository: str, key: str, ask: Callable[[], T]) -> T:
    from huggingface_hub import errors

    try:
        return ask()
    except errors.HFValidationError:
        raise JobError(f"{key}: the hub has no {repository}. Check the name.") from None
    except (JobError, RunError):
        raise
    except Exception as error:
        causes = _chain(error)
        is_the_hubs = isinstance(error, OSError | errors.HfHubHTTPError) or _dropped(causes)
        if not is_the_hubs:
            raise
        raise _explained(causes, repository, key) from None


def _explained(causes: list[BaseException], repository: str, key: str) -> Exception:
    """An `OSError` for what may pass, and otherwise the error that ends the work."""
    from huggingface_hub import errors

    for cause in causes:
        if isinstance(cause, errors.GatedRepoError):
            terms = f"Accept its terms at huggingface.co/{repository}."
            return JobError(f"{key}: {repository} is gated. {terms} {HOW_TO_LOG_IN}")
        if isinstance(cause, errors.RepositoryNotFoundError):
            return JobError(f"{key}: the hub has no {repository}. Check the name. If it is private: {HOW_TO_LOG_IN}")
        if isinstance(cause, errors.RevisionNotFoundError):
            return JobError(f"{key}: {repository} has no such revision.")
        if isinstance(cause, errors.HfHubHTTPError):
            return _of_status(cause.response.status_code, repository, key)
        if isinstance(cause, errors.OfflineModeIsEnabled):
            return RunError(f"{repository} is not in the cache, and HF_HUB_OFFLINE is set.")
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            return RunError(f"{repository} can't be put into the cache: {cause.strerror}. HF_HOME says where that is.")
    if dropped := _dropped(causes):
        return OSError(f"the connection was lost ({dropped}).")
    return RunError(f"{repository} is not in the cache, and the hub can't be reached ({type(causes[-1]).__name__}).")


def _of_status(status: int, repository: str, key: str) -> Exception:
    if status == HTTPStatus.UNAUTHORIZED:
        return JobError(
            f"{key}: the hub has no valid token for {repository} (401). It may have expired. {HOW_TO_LOG_IN}"
        )
    if status == HTTPStatus.FORBIDDEN:
        return JobError(
            f"{key}: the hub forbids {repository} to this token (403). "
            "A fine-grained token needs leave to read it, or to read gated repositories."
        )
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return OSError("the hub is limiting the rate of requests (429).")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.REQUEST_TIMEOUT:
        return OSError(f"the hub is failing ({status}).")
    return RunError(f"The hub didn't give {repository} ({status}).")


def _dropped(causes: list[BaseException]) -> str | None:
    names = [type(cause).__name__ for cause in causes]
    return next((name for name in names if name in DROPPED_CONNECTIONS), None)


def _chain(error: BaseException) -> list[BaseException]:
    """The error and its causes. The client wraps most of what the hub says in "not found in the cache"."""
    return [error, *_chain(error.__cause__)] if error.__cause__ else [error]
