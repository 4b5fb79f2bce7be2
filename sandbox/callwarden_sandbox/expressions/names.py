"""Names that mean something to CEL, so that no step can have them."""

OF_CEL = frozenset(
    "bool bytes cel double int list lists map math null_type optional string strings type uint".split()  # noqa: SIM905
)
KEYWORDS = frozenset(
    "as break const continue else false for function if import in let loop namespace null package return "  # noqa: SIM905
    "true var void while".split()
)
