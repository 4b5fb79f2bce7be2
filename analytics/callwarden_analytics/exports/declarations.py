from callwarden_analytics.pictures.declarations import DOCUMENT, choice
from callwarden_analytics.tooling.parameters import closed
from callwarden_analytics.tooling.spec import Spec

TOOLS = (
    Spec(
        "export_report",
        "Save earlier charts and tables as a file to download or send: a PDF report, an Excel workbook or a PNG "
        "image. Pass their call_ids; do not copy rows.",
        closed(
            DOCUMENT
            | {
                "format": choice("pdf if left out. excel keeps every row and digit.", "pdf", "excel", "image")
            },
            "title",
            "results",
        ),
        "callwarden_analytics.exports.export_report",
        "export",
        "Export a report",
        template="exports",
        prepares=False,
    ),
)
