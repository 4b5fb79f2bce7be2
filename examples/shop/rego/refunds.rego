package callwarden.rules

deny contains {"code": "refund_too_large", "message": "Refunds above 500 go through finance.", "field": "amount"} if {
	input.tool.name == "refund_order"
	input.arguments.amount > 500
}

# At most 2,000 in refunds for each tenant in 24 hours, however many calls arrive at once.
charges contains {"name": "refunds", "amount": input.arguments.amount, "per": "tenant", "max": 2000} if {
	input.tool.name == "refund_order"
}
