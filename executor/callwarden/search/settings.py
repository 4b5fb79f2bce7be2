"""`search` in callwarden.yaml."""

from callwarden.workspace.yaml_file import Strict


class Search(Strict):
    pass
