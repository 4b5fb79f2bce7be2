from tests.analytics.gallery import workspace
from tests.support.service import serving

REVIEW = """
    tools:
      - name: monthly_review
        description: Compare a month with the one before, and report on it.
        risk: read
        parameters: {type: object, properties: {month: {type: string}}, required: [month]}
        plan:
          steps:
            - id: change
              tool: compare_periods
              arguments: {metric: sales, period: "${input.month}", dimensions: [region]}
            - id: worst
              value: ${records(change).sortBy(row, double(row.sales - row.baseline))[0].region}
            - id: chart
              tool: create_chart
              arguments: {result: "${steps.change.call_id}", title: "${worst} did worst"}
            - id: report
              tool: export_report
              arguments: {title: Review, results: ["${steps.chart.call_id}", "${steps.change.call_id}"]}
          result: {worst: "${worst}", file: "${report.files[0].id}"}
"""


def test_a_published_plan_compares_draws_and_exports(tmp_path):
    with serving(workspace(tmp_path / "w", {"tools/review.yaml": REVIEW})) as service:
        assert service.health()["problems"] == []
        client = service.client()
        result = client.wait(client.call("monthly_review", {"month": "November 2025"}).call_id)
        assert result.status == "ok", result.error
        table = client.call(
            "compare_periods", {"metric": "sales", "period": "November 2025", "dimensions": ["region"]}
        ).output
        rows = [
            dict(zip([each["name"] for each in table["columns"]], row, strict=True)) for row in table["rows"]
        ]
        assert (
            result.output["worst"]
            == min(rows, key=lambda row: float(row["sales"]) - float(row["baseline"]))["region"]
        )
        assert result.output["file"] in [each.id for each in result.artifacts]
        assert b"".join(client.download(result.output["file"])).startswith(b"%PDF")
