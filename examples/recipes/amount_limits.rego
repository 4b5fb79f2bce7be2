# A ceiling for one refund, approval for a large one, and a daily sum that splitting a refund cannot get round.
package callwarden.rules

amount_limits := {
	"USD": {"approval_above": 100, "max": 500, "daily": 2000},
	"JPY": {"approval_above": 15000, "max": 75000, "daily": 300000},
}

deny contains {"code": "amount_not_allowed", "message": message, "field": "amount"} if {
	input.tool.name == "refund_order"
	limit := amount_limits[amount_currency]
	not amount_is_within(limit.max)
	message := sprintf("The amount must be a number above 0 and at most %v %s.", [limit.max, amount_currency])
}

deny contains reason if {
	input.tool.name == "refund_order"
	not amount_has_limits
	reason := {
		"code": "currency_not_allowed",
		"message": "Refunds cannot be made in this currency.",
		"field": "currency",
		"accepted": object.keys(amount_limits),
	}
}

require_approval contains {"code": "large_amount", "message": "A refund of this size needs approval."} if {
	input.tool.name == "refund_order"
	not amount_is_within(amount_limits[amount_currency].approval_above)
}

charges contains {"name": name, "amount": amount_given, "per": "tenant", "max": limit.daily} if {
	input.tool.name == "refund_order"
	limit := amount_limits[amount_currency]
	amount_is_within(limit.max)
	name := concat("_", ["refunds", amount_currency])
}

amount_given := object.get(input.arguments, "amount", null)

# A tool without this parameter refunds dollars.
amount_currency := upper(currency) if {
	currency := object.get(input.arguments, "currency", "USD")
	is_string(currency)
}

amount_has_limits if amount_limits[amount_currency]

# Rego orders values of different types, so that null and false are below every number.
amount_is_within(most) if {
	is_number(amount_given)
	amount_given > 0
	amount_given <= most
}
