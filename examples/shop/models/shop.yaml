# An Apache Ossie semantic model. With it, agents get the analytics tools: try describe_model.
version: "0.2.0"
semantic_model:
  - name: shop
    description: Orders of a small supplier to local businesses.
    custom_extensions:
      - {vendor_name: CALLWARDEN, data: '{"source": "shop", "time_zone": "UTC"}'}

    datasets:
      - name: orders
        source: orders
        description: One row for each order.
        primary_key: [order_id]
        fields:
          - name: order_id
            expression: {dialects: [{dialect: ANSI_SQL, expression: order_id}]}
          - name: ordered_on
            expression: {dialects: [{dialect: ANSI_SQL, expression: ordered_on}]}
            dimension: {is_time: true}
            ai_context: {synonyms: [order date, 下单日期]}
          - name: status
            expression: {dialects: [{dialect: ANSI_SQL, expression: status}]}
            dimension: {is_time: false}
            ai_context: {synonyms: [state, 状态]}
            custom_extensions:
              - {vendor_name: CALLWARDEN, data: '{"aliases": {"cancelled": ["canceled", "已取消"]}}'}
          - name: total
            expression: {dialects: [{dialect: ANSI_SQL, expression: total}]}
            custom_extensions:
              - {vendor_name: CALLWARDEN, data: '{"unit": "USD"}'}

      - name: customers
        source: customers
        primary_key: [customer_id]
        fields:
          - name: customer
            expression: {dialects: [{dialect: ANSI_SQL, expression: name}]}
            dimension: {is_time: false}
            ai_context: {synonyms: [customer name, client, 客户]}
          - name: region
            expression: {dialects: [{dialect: ANSI_SQL, expression: region}]}
            dimension: {is_time: false}
            ai_context: {synonyms: [area, 地区, 区域]}
            custom_extensions:
              - vendor_name: CALLWARDEN
                data: |
                  {"aliases": {"east": ["eastern", "东部"], "west": ["western", "西部"],
                               "north": ["northern", "北部"], "south": ["southern", "南部"]}}

    relationships:
      - {name: orders_to_customers, from: orders, to: customers, from_columns: [customer_id], to_columns: [customer_id]}

    metrics:
      - name: sales
        description: The value of orders that were not cancelled.
        expression:
          dialects:
            - {dialect: ANSI_SQL, expression: SUM(orders.total) FILTER (WHERE orders.status <> 'cancelled')}
        ai_context: {synonyms: [revenue, turnover, 销售额]}
      - name: order_count
        description: The number of orders that were not cancelled.
        expression:
          dialects:
            - {dialect: ANSI_SQL, expression: COUNT(orders.order_id) FILTER (WHERE orders.status <> 'cancelled')}
        ai_context: {synonyms: [orders, 订单数]}
        custom_extensions:
          - {vendor_name: CALLWARDEN, data: '{"unit": "orders"}'}
      - name: average_order_value
        expression: {dialects: [{dialect: ANSI_SQL, expression: sales / order_count}]}
        ai_context: {synonyms: [AOV, 客单价]}
      - name: active_customers
        description: The number of customers who placed an order.
        expression: {dialects: [{dialect: ANSI_SQL, expression: COUNT(DISTINCT orders.customer_id)}]}
        ai_context: {synonyms: [buyers, 客户数]}
        custom_extensions:
          - {vendor_name: CALLWARDEN, data: '{"unit": "customers"}'}
      - name: cancellation_rate
        description: The share of orders that were cancelled.
        expression:
          dialects:
            - {dialect: ANSI_SQL, expression: 100 * COUNT(*) FILTER (WHERE orders.status = 'cancelled') / COUNT(*)}
        ai_context: {synonyms: [取消率]}
        custom_extensions:
          - {vendor_name: CALLWARDEN, data: '{"unit": "%"}'}
