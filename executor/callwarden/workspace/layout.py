"""Where things are in a workspace."""

from pathlib import Path
from typing import TYPE_CHECKING

from callwarden_policy.errors import SetupError

if TYPE_CHECKING:
    from callwarden.workspace.settings import Settings

SETTINGS_FILE = "callwarden.yaml"


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.settings_file = self.root / SETTINGS_FILE
        self.tools = self.root / "tools"
        self.rego = self.root / "rego"
        self.state = self.root / ".callwarden"
        if not self.settings_file.is_file():
            raise SetupError(f"{root} has no {SETTINGS_FILE}. Make a workspace with: callwarden init DIR")

    def settings(self) -> "Settings":
        from callwarden.workspace.settings import Settings
        from callwarden.workspace.yaml_file import YamlFile

        return YamlFile(SETTINGS_FILE, self.settings_file.read_bytes()).parse(Settings)
