tools:
  - name: orders_of_customer
    description: List one customer's orders, newest first. Use for order history, not for totals.
    risk: read
    parameters:
      type: object
      properties:
        customer: {type: string, description: "A customer id, such as C001."}
        status: {enum: [placed, shipped, delivered, cancelled], description: Only orders in this state.}
      required: [customer]
    sql:
      source: shop
      query: |
        SELECT order_id, ordered_on, status, total FROM orders
        WHERE customer_id = :customer AND (:status IS NULL OR status = :status)
        ORDER BY ordered_on DESC

  - name: run_sql
    description: Run one read-only DuckDB query on the shop's data. Call list_tables first.
    risk: read
    labels: [personal_data] # It can read the customers' addresses.
    sql: {source: shop, free_form: true}

  - name: word_count
    description: Count the words of the arguments.
    risk: read
    parameters:
      type: object
      properties: {text: {type: string, description: The text to count.}}
      required: [text]
    command: [wc, -w]
