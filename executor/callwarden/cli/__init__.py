"""The `callwarden` command. Each command imports what it needs, so that the others start quickly."""

from typing import Any

import click

from callwarden.cli import (
    approvals,
    asking,
    audit,
    calling,
    control,
    importing,
    keys,
    mcp,
    model,
    operating,
    plans,
    state,
    tasks,
    upstream,
)
from callwarden_policy.errors import SetupError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (SetupError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[
        *operating.COMMANDS,
        *calling.COMMANDS,
        *asking.COMMANDS,
        *control.COMMANDS,
        approvals.approvals,
        importing.importing,
        keys.keys,
        state.state,
        tasks.tasks,
        plans.plans,
        audit.audit,
        mcp.mcp,
        model.model,
        upstream.upstream,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="callwarden")
def main() -> None:
    """Governed tool execution for AI agents. Start with: callwarden demo"""
