"""Where calls happen. This root is the tool author's API, and every jail imports it: keep it light."""

from callwarden_sandbox.authoring.context import Context
from callwarden_sandbox.authoring.errors import ToolError
from callwarden_sandbox.authoring.tools import Tool, tool

__all__ = ["Context", "Tool", "ToolError", "tool"]
