"""The `tasks` part of callwarden.yaml."""

from pydantic import PositiveInt

from callwarden.workspace.yaml_file import Strict


class TaskLimits(Strict):
    open_per_caller: PositiveInt = 200
    open_per_tenant: PositiveInt = 2000
