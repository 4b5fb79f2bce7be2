"""Records as events of the Open Cybersecurity Schema Framework."""

import functools
from importlib.metadata import version
from typing import Any

from callwarden.audit.query import seconds_of

VERSION = "1.3.0"
_API, _AUTHENTICATION, _ENTITY = 6003, 3002, 3004
_CLASSES = {_API: "API Activity", _AUTHENTICATION: "Authentication", _ENTITY: "Entity Management"}
_CATEGORIES = {3: "Identity & Access Management", 6: "Application Activity"}
_OTHER = 99
_KINDS: dict[str, tuple[int, int, str, str]] = {
    # The class, the activity and its name, and the type of the entity.
    "login_failed": (_AUTHENTICATION, 1, "Logon", ""),
    "signed_in": (_AUTHENTICATION, 1, "Logon", ""),
    "signed_out": (_AUTHENTICATION, 2, "Logoff", ""),
    "delegation": (_AUTHENTICATION, 1, "Logon", ""),
    "audit_read": (_API, 2, "Read", ""),
    "audit_export": (_API, 2, "Read", ""),
    "key_created": (_ENTITY, 1, "Create", "API key"),
    "key_revoked": (_ENTITY, 11, "Deactivate", "API key"),
    "totp_enrolled": (_ENTITY, 6, "Enroll", "API key"),
    "enabled": (_ENTITY, 8, "Enable", "Switch"),
    "disabled": (_ENTITY, 9, "Disable", "Switch"),
    "policy_loaded": (_ENTITY, 3, "Update", "Policy"),
    "tools_changed": (_ENTITY, 3, "Update", "Tools"),
    "settings_changed": (_ENTITY, 3, "Update", "Settings"),
    "erasure": (_ENTITY, 4, "Delete", "Personal values"),
}
_SUCCESS, _FAILURE = (1, "Success"), (2, "Failure")
_STATUSES = {
    **dict.fromkeys(("ok", "allowed", "approved"), _SUCCESS),
    **dict.fromkeys(("denied", "invalid", "failed", "rejected", "cancelled", "expired"), _FAILURE),
    "unknown": (0, "Unknown"),
}
_INFORMATIONAL, _LOW, _MEDIUM = (1, "Informational"), (2, "Low"), (3, "Medium")
_SEVERITIES = {"denied": _MEDIUM, "unknown": _MEDIUM, "failed": _LOW, "invalid": _LOW, "rejected": _LOW}


def event(record: dict[str, Any]) -> dict[str, Any]:
    """What the schema has no place for is under `unmapped`, which holds the whole record."""
    kind, status = record["kind"], record.get("status", "ok")
    class_uid, activity, activity_name, entity = _KINDS.get(kind, (_API, _OTHER, kind, ""))
    status_id, status_name = _STATUSES.get(status, (_OTHER, status))
    severity_id, severity = _SEVERITIES.get(status, _INFORMATIONAL)
    common = {
        "category_uid": class_uid // 1000,
        "category_name": _CATEGORIES[class_uid // 1000],
        "class_uid": class_uid,
        "class_name": _CLASSES[class_uid],
        "activity_id": activity,
        "activity_name": activity_name,
        "type_uid": class_uid * 100 + activity,
        "time": int(seconds_of(record["time"]) * 1000),
        "severity_id": severity_id,
        "severity": severity,
        "status_id": status_id,
        "status": status_name,
        "status_code": record.get("code"),
        "status_detail": status,
        "count": record.get("attempts") or record.get("calls"),
        "duration": round(record["ms"]) if "ms" in record else None,
        "message": " ".join(filter(None, (kind, record.get("tool"), record.get("status")))),
        "metadata": _given(
            version=VERSION,
            product=_product(),
            uid=record["hash"],
            event_code=kind,
            log_name=record["writer"],
            sequence=record["seq"],
            tenant_uid=record["tenant"] or None,
            correlation_uid=record.get("trace_id") or record.get("run_id") or record.get("call_id"),
        ),
        "unmapped": record,
    }
    return _given(**common, **_particulars(record, class_uid, entity))


def _particulars(record: dict[str, Any], class_uid: int, entity: str) -> dict[str, Any]:
    details, service = record["details"], {"name": "Callwarden"}
    caller = details.get("caller", {})
    subject = caller.get("subject") or details.get("operator") or "unknown"
    user = _given(
        name=caller.get("end_user") or subject, credential_uid=details.get("credential", {}).get("key_id")
    )
    if class_uid == _AUTHENTICATION:
        return {"user": user, "service": service}
    if class_uid == _ENTITY:
        uid = record.get("key_id") or record.get("revision")
        return {"entity": _given(name=details.get("switch", {}).get("name") or entity, type=entity, uid=uid)}
    request = {"uid": record["call_id"]} if "call_id" in record else None
    return {
        "actor": _given(user=user, app_name=subject if caller.get("end_user") else None),
        "api": _given(
            operation=record.get("tool") or details.get("requested_tool") or record["kind"],
            version=record.get("tool_version"),
            request=request,
            service=service,
        ),
        "src_endpoint": {"name": subject},  # The schema requires one, and a caller's address is not recorded.
    }


@functools.cache
def _product() -> dict[str, str]:
    return {"name": "Callwarden", "vendor_name": "Callwarden", "version": version("callwarden")}


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
