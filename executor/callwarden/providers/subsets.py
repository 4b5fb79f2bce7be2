"""Lists of tools that a runtime gives, by either of their names."""

from callwarden.identity.caller import Caller
from callwarden.pipeline.pipeline import Pipeline
from callwarden.providers.names import is_hashed, published


async def own_names(
    pipeline: Pipeline, caller: Caller, names: frozenset[str] | None
) -> frozenset[str] | None:
    """Only the caller's tools are mapped back: errors repeat these names, and would show that another exists."""
    if names is None or not any(map(is_hashed, names)):
        return names
    offered = await pipeline.authority.offered(caller, pipeline.reloader.catalogue)
    own = {published(tool.name): tool.name for tool in offered}
    return frozenset(own.get(name, name) for name in names)
