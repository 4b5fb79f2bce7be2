from callwarden_analytics.tooling.spec import Spec

TOOLS: list[Spec] = []
