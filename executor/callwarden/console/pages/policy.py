"""The active policy: its files, why it decided a call as it did, and what a draft would change."""

import functools
from typing import Any

from pydantic_core import from_json
from starlette.responses import Response

from callwarden.audit.query import Filters, reading_record
from callwarden.audit.record import SERVICE_TENANT
from callwarden.console.pages.tools import visible
from callwarden.console.parts import Refusal
from callwarden.console.rules import Rules, active_rules
from callwarden.console.visit import Page, Visit
from callwarden.fronts.messages import check_names
from callwarden.identity.caller import Caller
from callwarden.workbench import api
from callwarden_policy.errors import SetupError


async def _admit(visit: Visit) -> Rules:
    if not visit.oversees:
        raise Refusal(
            403, "Reading the policy takes your own credential, with the role auditor, admin or operator."
        )
    return await active_rules(visit)


async def _record(visit: Visit, action: str, **filters: str | None) -> None:
    """The workbench reads the audit, so using it is recorded as a read."""
    caller, asked = visit.caller, Filters(visit.tenant, **filters).checked()
    who = {"caller": caller.facts, "credential": caller.reference}
    await visit.core.committer.record(
        reading_record(visit.core.store.sealer, visit.tenant or SERVICE_TENANT, action, asked, who)
    )


async def _files(visit: Visit) -> Response:
    rules, name = await _admit(visit), visit.query.get("file", "")
    if name and name not in rules.files:
        raise Refusal(404, "The active policy has no such file that you may read.")
    return await visit.page("policy", rules=rules, name=name or next(iter(rules.editable or rules.files), ""))


async def _explain(visit: Visit) -> Response:
    rules, core, tools = await _admit(visit), visit.core, await visible(visit)
    call_id, state = visit.query.get("call", "").strip(), core.workspace.state
    values: dict[str, Any] = {"rules": rules, "call_id": call_id, "form": visit.form, "tools": sorted(tools)}
    try:
        if visit.form:
            if (name := visit.form.get("tool", "")) not in tools:
                raise SetupError(f"No tool is named {name[:200]!r}.")
            imagine = functools.partial(
                api.explain_imagined,
                core.opa,
                state,
                rules.revision,
                core.pipeline.reloader.catalogue,
                _imagined_caller(visit),
                name,
                visit.form.get("arguments", ""),
                tenant=visit.tenant,
                time=visit.form.get("time", "").strip() or None,
                approvers=_names(visit.form.get("approvers", "")),
                mfa="mfa" in visit.form,
            )
            values["explanations"] = [await visit.parts.explanations.run(imagine)]
        elif call_id:
            await _record(visit, "explain", call_id=call_id)
            values["explanations"] = await visit.parts.explanations.run(
                lambda: api.explain_call(core.opa, state, call_id, tenant=visit.tenant)
            )
    except (SetupError, Refusal) as error:
        return await visit.page("explain", _status(error), **values, problem=str(error))
    return await visit.page("explain", **values)


def _imagined_caller(visit: Visit) -> Caller:
    given = {name: visit.form.get(name, "").strip() for name in ("tenant", "subject", "end_user", "roles")}
    check_names(**given)
    try:
        attributes = from_json(visit.form.get("attributes", "").strip() or "{}", allow_inf_nan=False)
    except ValueError:
        attributes = None
    if not isinstance(attributes, dict):
        raise SetupError('The attributes must be a JSON object, such as {"region": "north"}.')
    tenant, roles = given["tenant"] or visit.caller.tenant, tuple(sorted(_names(given["roles"])))
    return Caller(
        tenant, given["subject"] or "somebody", roles, attributes, given["end_user"] or None, "imagined"
    )


async def _replay(visit: Visit) -> Response:
    rules, form, core = await _admit(visit), visit.form, visit.core
    if not (visit.caller.is_operator or "admin" in visit.caller.roles):
        raise Refusal(403, "Replaying a draft takes the role admin or operator.")
    if not form or rules.withheld or rules.problem:
        # A draft could read the withheld files if it were joined with them, and means little without them.
        return await visit.page(
            "replay", rules=rules, draft=list(rules.editable.items()), form={"since": "7d"}
        )
    draft = [
        (name.strip(), form.get(f"text-{field.removeprefix('name-')}", ""))
        for field, name in form.items()
        if field.startswith("name-")
    ]
    draft = [(name, text) for name, text in draft if text.strip()]
    values: dict[str, Any] = {"rules": rules, "draft": draft, "form": form}
    chosen = {name: form.get(name, "").strip() or None for name in ("tool", "since", "until")}
    try:
        files = {name.removeprefix("rego/"): text for name, text in draft}
        if len(files) < len(draft):
            raise SetupError("Two files of the draft have the same path.")
        await _record(visit, "replay", **chosen)
        period = Filters(**chosen).checked()
        values["report"] = await visit.parts.replays.run(
            lambda: api.replay_draft(
                core.opa,
                core.workspace.state,
                files,
                tenant=visit.tenant,
                tool=period.tool,
                since=period.since,
                until=period.until,
            )
        )
    except (SetupError, Refusal) as error:
        return await visit.page("replay", _status(error), **values, problem=str(error))
    return await visit.page("replay", **values)


async def _shadow(visit: Visit) -> Response:
    rules, state = await _admit(visit), visit.core.workspace.state
    await _record(visit, "shadow")
    try:
        report = await visit.parts.replays.run(lambda: api.shadow_differences(state, tenant=visit.tenant))
    except SetupError as error:
        return await visit.page("shadow", rules=rules, note=str(error))
    return await visit.page("shadow", rules=rules, report=report)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _status(error: Exception) -> int:
    return error.status if isinstance(error, Refusal) else 400


PAGES = [
    Page("policy", _files),
    Page("policy/explain", _explain),
    Page("policy/explain", _explain, "POST"),
    Page("policy/replay", _replay),
    Page("policy/replay", _replay, "POST"),
    Page("policy/shadow", _shadow),
]
