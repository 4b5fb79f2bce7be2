package callwarden.rules

deny contains {"code": "refund_too_large", "message": "Refunds above 500 go through finance.", "field": "amount"} if {
	input.tool.name == "refund_order"
	input.arguments.amount > 500
}
