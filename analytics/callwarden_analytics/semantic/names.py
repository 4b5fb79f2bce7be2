"""Finds what a name means, however it is spelt."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from callwarden_analytics.semantic.model import Field, Model, Named
from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest

LISTED = 100
_SEPARATORS = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])")


def folded(text: str) -> str:
    """Case, width, spaces, underscores and a hyphen between letters make no difference. Signs and points do."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", text).casefold())


def matching[T: Named](said: str, known: Iterable[T]) -> list[T]:
    """A thing's own name comes before another's label or synonym."""
    wanted, known = folded(said), list(known)
    tests: list[Callable[[T], bool]] = [
        lambda each: each.name == said,
        lambda each: folded(each.name) == wanted,
        lambda each: isinstance(each, Field) and folded(each.short) == wanted,
        lambda each: wanted in map(folded, (each.label, *each.synonyms)),
        lambda each: folded(each.name.replace(".", "")) == wanted,
    ]
    return next(filter(None, (list(filter(test, known)) for test in tests)), []) if wanted else []


def unknown(kind: str, said: str, place: str, known: Iterable[Named]) -> Invalid:
    known = list(known)
    spellings = {
        spelling: each.name
        for each in known
        for spelling in (*each.synonyms, each.name.rpartition(".")[2], each.name)
    }
    close = spellings.get(nearest(said, spellings), "")
    message = f"There is no {kind} {said[:200]!r}.{did_you_mean(close) or ' Use one of those accepted.'}"
    return Invalid(
        Fault(f"unknown_{kind}", message, place, tuple(each.name for each in known[:LISTED]), close)
    )


def ambiguous(kind: str, said: str, place: str, found: Sequence[Named]) -> Invalid:
    names = tuple(each.name for each in found)
    return Invalid(
        Fault(f"ambiguous_{kind}", f"{said!r} could be {' or '.join(names)}. Name one.", place, names)
    )


def one[T: Named](kind: str, said: str, place: str, known: Sequence[T]) -> T:
    found = matching(said, known)
    if len(found) > 1:
        raise ambiguous(kind, said, place, found)
    if not found:
        raise unknown(kind, said, place, known)
    return found[0]


def chosen_model(models: Sequence[Model], arguments: Mapping[str, Any]) -> Model:
    if "model" in arguments:
        return one("model", arguments["model"], "model", models)
    if len(models) == 1:
        return models[0]
    metrics = [*arguments.get("metrics", ()), *filter(None, [arguments.get("metric")])]
    fitting = [
        model
        for model in models
        if all(matching(name, model.metrics.values()) for name in metrics)
        and ("dataset" not in arguments or matching(arguments["dataset"], model.datasets.values()))
    ]
    if len(fitting) == 1:
        return fitting[0]
    names = tuple(model.name for model in fitting or models)
    reason = "More than one model fits" if fitting else "No one model has all that is asked for"
    message = f"{reason}. Give model: {', '.join(names)}. describe_model shows what each has."
    raise Invalid(Fault("model_needed", message, "model", names))
