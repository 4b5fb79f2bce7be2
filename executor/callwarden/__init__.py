"""Callwarden: governed tool execution for AI agents. This root is the client."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callwarden.client import (
        Approval,
        Artifact,
        AsyncClient,
        CallwardenError,
        Client,
        DeadlineExceeded,
        Definitions,
        Error,
        ExportNote,
        Fault,
        NotFound,
        Origin,
        Overloaded,
        Progress,
        Result,
        RunUsage,
        Task,
        Tls,
        ToolInfo,
        Turn,
        TurnCall,
        Unauthenticated,
        Unavailable,
    )

__all__ = [
    "Approval",
    "Artifact",
    "AsyncClient",
    "CallwardenError",
    "Client",
    "DeadlineExceeded",
    "Definitions",
    "Error",
    "ExportNote",
    "Fault",
    "NotFound",
    "Origin",
    "Overloaded",
    "Progress",
    "Result",
    "RunUsage",
    "Task",
    "Tls",
    "ToolInfo",
    "Turn",
    "TurnCall",
    "Unauthenticated",
    "Unavailable",
]


def __getattr__(name: str) -> Any:
    """Imports gRPC on first use, so that commands without it start quickly."""
    if name not in __all__:
        raise AttributeError(name)
    from callwarden import client

    return getattr(client, name)
