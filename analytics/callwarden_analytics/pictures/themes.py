"""Colours. The series' colours differ in lightness as well as hue."""

from typing import Any, NamedTuple


class Theme(NamedTuple):
    paper: str
    ink: str
    quiet: str
    rule: str
    band: str
    muted: str
    """For a baseline, and for what is not highlighted."""
    negative: str
    series: tuple[str, ...]


LIGHT = Theme(
    "#ffffff", "#1b2430", "#5b6673", "#e2e6eb", "#f4f6f9", "#b4bdc8", "#c8443c",
    ("#1f5fa8", "#e8912d", "#2a9d8f", "#c8443c", "#7b5ea7", "#76b7e5", "#8c6d46", "#e58fb1"),
)  # fmt: skip
THEMES = {
    "light": LIGHT,
    "dark": Theme(
        "#1a212b", "#eef2f6", "#a7b2bf", "#323c49", "#11161d", "#5d6977", "#f0776e",
        ("#5aa5f0", "#f5ad56", "#4cc4b4", "#f0776e", "#b39ae0", "#c2e0f7", "#c2a172", "#f3b3cd"),
    ),
    "print": Theme(
        "#ffffff", "#000000", "#444444", "#dddddd", "#f3f3f3", "#bbbbbb", "#888888",
        ("#222222", "#999999", "#555555", "#cccccc", "#3b3b3b", "#b2b2b2", "#777777", "#e0e0e0"),
    ),
}  # fmt: skip
FONTS = "Source Sans Pro, Noto Sans SC, PingFang SC, Microsoft YaHei, sans-serif"


def config(theme: Theme) -> dict[str, Any]:
    labels = {"labelFontSize": 13, "labelColor": theme.ink, "titleFontSize": 13, "titleColor": theme.quiet}
    labels |= {"titleFontWeight": "normal"}
    return {
        "font": FONTS,
        "background": theme.paper,
        "padding": 20,
        "view": {"stroke": None},
        "axis": {
            **labels,
            "gridColor": theme.rule,
            "domainColor": theme.muted,
            "tickColor": theme.muted,
            "labelPadding": 6,
            "titlePadding": 10,
        },
        "legend": {**labels, "labelLimit": 220, "columnPadding": 16, "rowPadding": 4, "symbolSize": 130},
        "title": {
            "anchor": "start",
            "color": theme.ink,
            "fontSize": 20,
            "lineHeight": 26,
            "offset": 16,
            "subtitleColor": theme.quiet,
            "subtitleFontSize": 13,
            "subtitleLineHeight": 18,
            "subtitlePadding": 7,
        },
        "text": {"fontSize": 12, "color": theme.ink},
    }
