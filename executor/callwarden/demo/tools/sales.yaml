tools:
  - name: explain_sales
    description: Explain why sales changed in a period, write a PDF report with charts, and tell the team.
    risk: low
    parameters:
      type: object
      properties:
        period: {type: string, description: "In the user's own words, such as last month."}
        report: {type: boolean, default: true, description: Whether to draw the charts and write the PDF.}
      required: [period]
    plan:
      steps:
        - id: compare
          tool: compare_periods
          arguments: {metric: sales, period: "${input.period}", dimensions: [region]}
        - id: cause
          tool: root_cause_analysis
          arguments: {metric: sales, period: "${input.period}", dimensions: [region, customer]}
        - id: chart
          if: ${input.report}
          tool: create_chart
          arguments: {result: "${steps.compare.call_id}"}
        - id: pdf
          tool: export_report
          arguments:
            title: "Why did sales ${double(compare.totals.change.value) < 0 ? 'fall' : 'rise'} ${input.period}?"
            summary: ${cause.summary}
            results: ["${steps.chart.call_id}", "${steps.cause.call_id}"]
            headings: [Sales by region, The cause]
        - id: notify
          tool: send_notification
          after: [pdf]
          join: true # Also without the report.
          arguments:
            subject: Sales ${input.period}
            text: ${cause.summary}
      result:
        answer: ${cause.summary}
        regions: ${compare}
        files: "${pdf == null ? [] : pdf.files}"
