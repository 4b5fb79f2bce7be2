"""The tools of a workspace: declared, loaded in a jail, and reloaded on change."""
