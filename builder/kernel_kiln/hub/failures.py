"""Turn the errors of `huggingface_hub` into a cause, a fix, and whether to try again."""

import importlib
import re
from typing import Any

from kernel_kiln.hub.retries import BranchMovedError, PassingError
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.util import KilnError

LOG_IN = "set HF_TOKEN, or run `hf auth login`"


def explain(error: BaseException, endpoint: str, repo_type: str) -> tuple[int | None, str]:
    """Return the HTTP status, if there is one, and the cause with its fix."""
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    if isinstance(error, OfflineModeIsEnabled):
        return None, "the client is offline; unset HF_HUB_OFFLINE"
    if isinstance(error, _http_library().TransportError):
        fix = "check the network and HF_ENDPOINT, then upload again"
        return None, f"no answer from {endpoint} ({error}); {fix}"
    if "not a valid commit OID" in str(error):
        upgrade = pip_install("--upgrade", "huggingface_hub")
        return None, f"this huggingface_hub is too old for SHA-256 git ids; run `{upgrade}`"
    if not isinstance(error, HfHubHTTPError):
        return None, f"{str(error).rstrip('.') or type(error).__name__}; fix that and upload again"
    status = error.response.status_code
    approval = ", and publishing kernels needs the Hub's approval" if repo_type == "kernel" else ""
    busy = "others keep committing to that repository, so upload again when they are done"
    fix = {
        401: f"the token is wrong or has expired; {LOG_IN}",
        403: f"the token must allow writing there{approval}",
        404: "check the repository id and HF_ENDPOINT",
        409: busy,
        412: busy,
        429: "upload again later, when the Hub's rate limit allows",
    }.get(status, "upload again to send what is missing")
    said = error.server_message or error.response.reason_phrase
    return status, f"the Hub answered {status} ({said}); {fix}"


def classified(error: BaseException, status: int | None, message: str) -> KilnError:
    httpx = _http_library()
    if status is None:
        # A host that refuses the connection is most often a wrong address.
        is_cut = isinstance(error, httpx.TransportError) and not isinstance(
            error, httpx.ConnectError
        )
        if is_cut:
            return PassingError(message, "hub-failed", may_have_happened=True)
    elif status == 412:
        return BranchMovedError(message, "hub-busy")
    elif status in (408, 409, 429, 500, 502, 503, 504):
        headers = error.response.headers  # type: ignore[attr-defined]
        asked = re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
        if status == 429:
            asked = asked or re.search(r";\s*t=(\d+)", headers.get("RateLimit", ""))
        code, wait = "hub-busy" if status in (409, 429) else "hub-failed", asked and int(asked[1])
        return PassingError(message, code, may_have_happened=status >= 500, wait=wait)
    return KilnError(message, "hub-failed")


def _http_library() -> Any:
    """Newer clients say which one they use. Older ones use httpx."""
    from huggingface_hub import utils

    return getattr(utils, "httpx", None) or importlib.import_module("httpx")
