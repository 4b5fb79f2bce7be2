"""Finds rules that OPA itself gets wrong.

In `f(x) if x in [input.a, "b"]`, the rule index of OPA 1.17 passes over f unless x is one of the literal members.
A deny that rests on f is then silently dropped. Sets are not affected.
"""

from collections.abc import Iterator, Mapping

from callwarden_policy.opa.syntax import Node, static


def find(modules: Mapping[str, Node]) -> list[str]:
    return [
        f"rego/{name}:{expression['location']['row']}: OPA 1.17 overlooks the computed members of this array. "
        "Write a set: in {...}"
        for name, module in modules.items()
        for rule in module.get("rules", [])
        for expression in _expressions(rule)
        if _is_misread(expression, rule["head"].get("args", ()))
    ]


def _expressions(rule: Node) -> Iterator[Node]:
    yield from rule.get("body", ())
    if "else" in rule:
        yield from _expressions(rule["else"])


def _is_misread(expression: Node, parameters: list[Node]) -> bool:
    match expression:
        case {"negated": True}:
            return False
        case {
            "terms": [
                {"type": "ref", "value": operator},
                {"type": "var", "value": name},
                {"type": "array", "value": members},
            ]
        }:
            return (
                static(operator) == ("internal", "member_2")
                and any((each["type"], each["value"]) == ("var", name) for each in parameters)
                and any(each["type"] in ("var", "ref", "call", "templatestring") for each in members)
            )
    return False
