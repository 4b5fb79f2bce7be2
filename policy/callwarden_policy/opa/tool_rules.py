"""Checks the rules that are about named tools against those tools."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from callwarden_policy.errors import did_you_mean, nearest
from callwarden_policy.opa.syntax import Node, comparisons, objects, resolve, static, terms


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    idle_places: set[str] = field(default_factory=set)
    """The lines of rules whose tools are all absent. Removing a tool must not stop the policy from loading."""


def examine(modules: Mapping[str, Node], parameters: Mapping[str, Collection[str]]) -> Findings:
    """`parameters` has the names that each tool declares."""
    findings = Findings()
    for name, module in modules.items():
        for rule in module.get("rules", []):
            named = [
                text
                for expression in rule.get("body", [])
                for path, texts, matches in comparisons(expression, module)
                if matches and path == ("input", "tool", "name")
                for text in texts
            ]
            present = [tool for tool in named if tool in parameters]
            for tool in sorted(set(named) - set(present)):
                hint = did_you_mean(nearest(tool, parameters))
                findings.warnings.append(
                    f"rego/{name}:{rule['location']['row']}: no tool is named {tool!r}.{hint}"
                )
            if named and not present:
                findings.idle_places |= {
                    f"rego/{name}:{each['location']['row']}" for each in objects(rule) if "location" in each
                }
            if not (present and all(parameters[tool] for tool in present)) or "else" in rule:
                continue
            known = {parameter for tool in present for parameter in parameters[tool]}
            for term in terms(rule, "ref"):
                path = resolve(static(term["value"]), module)
                if path[:2] == ("input", "arguments") and len(path) > 2 and path[2] not in known:
                    place, hint = (
                        f"rego/{name}:{term['value'][0]['location']['row']}",
                        did_you_mean(nearest(path[2], known)),
                    )
                    findings.faults.append(
                        f"{place}: {' or '.join(present)} has no parameter {path[2]!r}.{hint}"
                    )
    return findings
