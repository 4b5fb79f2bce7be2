"""The workbench for a front whose users are not operators.

Each function blocks, so call it in a thread. It shows only `tenant`'s calls, or everyone's for None. It returns
dataclasses of plain data, or raises SetupError with a message for the user. `files` is a draft of the whole rego/
folder, as texts by path; it is evaluated without its tests, within bounds, and cannot reach outside OPA.
"""

import contextlib
import itertools
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from callwarden.audit.veil import narrowed
from callwarden.identity.caller import Caller
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.tool import Tool
from callwarden.workbench import explain, replay, revisions
from callwarden.workbench.comparison import kept_draft
from callwarden.workbench.explain import Explanation
from callwarden.workbench.history import Selection, moment_of
from callwarden.workbench.replay import Report
from callwarden.workbench.shadow_report import shadow_report
from callwarden_policy.errors import CallError, SetupError
from callwarden_policy.opa.bundle import DEFAULTS, Bundle, is_policy_file, shown_path
from callwarden_policy.opa.draft import Draft

MAX_FILES = 100
MAX_BYTES = 256 << 10
REPLAY_SECONDS = 90
_MAX_DEPTH = 100
_CHECK_SECONDS = 30
_PRIVATE = "tenants/"
_places = threading.BoundedSemaphore(2)


@contextlib.contextmanager
def _evaluating() -> Iterator[None]:
    if not _places.acquire(blocking=False):
        raise SetupError("Two trials are under way. Try again shortly.")
    try:
        yield
    except RecursionError:
        raise SetupError("The rules or their data are nested too deeply.") from None
    finally:
        _places.release()


def policy_files(state: Path, revision: str, *, tenant: str | None) -> dict[str, str]:
    """By the paths that explanations name. What lies under rego/tenants/NAME/ is shown to that tenant alone."""
    return {
        shown_path(name): content.decode()
        for name, content in sorted(revisions.load(state, revision).files.items())
        if tenant is None or not name.startswith(_PRIVATE) or name.split("/")[1] == tenant
    }


@_evaluating()
def explain_call(
    opa: Path, state: Path, call_id: str, *, tenant: str | None, files: Mapping[str, str] | None = None
) -> list[Explanation]:
    """By the call's own revision, or by a draft."""
    draft = None if files is None else _draft(opa, files)
    return explain.explain_call(opa, state, call_id, tenant=tenant, draft=draft)


@_evaluating()
def explain_imagined(
    opa: Path,
    state: Path,
    policy: str | Mapping[str, str],
    catalogue: Catalogue,
    caller: Caller,
    tool: str,
    arguments: str,
    *,
    tenant: str | None,
    time: str | None = None,
    approvers: Sequence[str] = (),
    mfa: bool = False,
) -> Explanation:
    """`policy` is a revision, or the files of a draft. `time` is RFC 3339."""
    if tenant not in (None, caller.tenant):
        raise SetupError(f"The caller must be of the tenant {tenant!r}.")
    found = catalogue.tools.get(tool)
    if found is None or not _is_open_to(tenant, found):
        raise SetupError(f"No tool is named {tool[:200]!r}.")
    try:
        moment = moment_of(time) if time else None
        case = explain.imagined(found, caller, arguments, time=moment, approvers=approvers, mfa=mfa)
    except CallError as error:
        raise SetupError(f"The call would be refused before policy is asked: {error}") from None
    if tenant is not None:
        case.input["tool"] = narrowed(case.input["tool"], tenant)
    draft = kept_draft(opa, state, policy) if isinstance(policy, str) else _draft(opa, policy)
    return explain.explain(opa, draft, case)


@_evaluating()
def replay_draft(
    opa: Path,
    state: Path,
    files: Mapping[str, str],
    *,
    tenant: str | None,
    tool: str | None = None,
    since: str | None = None,
    until: str | None = None,
    seconds: float = REPLAY_SECONDS,
) -> Report:
    selection = Selection.of(tenant, tool, since, until)
    return replay.replay(opa, state, _draft(opa, files), selection, seconds=seconds)


def shadow_differences(state: Path, *, tenant: str | None) -> Report:
    """For the draft that was shadowed last."""
    return shadow_report(state, Selection(tenant))


def _is_open_to(tenant: str | None, tool: Tool) -> bool:
    lists = [tool.declaration.tenants, *(source.tenants for source in tool.sources.values())]
    return tenant is None or all(tenant in each for each in lists if each)


def _draft(opa: Path, files: Mapping[str, str]) -> Draft:
    own = {
        name.removeprefix("rego/"): text.removeprefix("\ufeff").replace("\r\n", "\n").encode(errors="replace")
        for name, text in files.items()
        if not name.startswith(DEFAULTS)
    }
    if len(own) > MAX_FILES or sum(map(len, own.values())) > MAX_BYTES:
        raise SetupError(f"A draft may have {MAX_FILES} files, and {MAX_BYTES >> 10} KB in all.")
    for name in own:
        if not is_policy_file(name) or len(name.encode(errors="replace")) > 200 or not name.isprintable():
            raise SetupError(
                f"{name[:200]!r} is not the path of a .rego, data.json or data.yaml file in rego/."
            )
        steps = (1 if bracket in b"([{" else -1 for bracket in re.sub(rb"[^][(){}]", b"", own[name]))
        if max(itertools.accumulate(steps), default=0) > _MAX_DEPTH:  # OPA's parser slows down steeply.
            raise SetupError(f"{name!r} is nested too deeply.")
        if any(other.startswith(f"{name}/") for other in own):
            raise SetupError(f"{name!r} is both a file and a folder.")
    return Draft.of(opa, Bundle.of(own), seconds=_CHECK_SECONDS)
