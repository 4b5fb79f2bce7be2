package recipes.amount_limits_test

import data.callwarden.rules

refund(arguments) := {"tool": {"name": "refund_order", "risk": "low"}, "arguments": arguments}

codes(arguments) := found if {
	reasons := rules.deny | rules.require_approval with input as refund(arguments)
	found := {reason.code | some reason in reasons} & {"amount_not_allowed", "currency_not_allowed", "large_amount"}
}

test_the_limits_are_inclusive if {
	codes({"amount": 100}) == set()
	codes({"amount": 100.01}) == {"large_amount"}
	codes({"amount": 500}) == {"large_amount"}
	"amount_not_allowed" in codes({"amount": 500.01})
}

test_what_is_no_positive_number_is_refused if {
	"amount_not_allowed" in codes({})
	every amount in [0, -1, "50", null, false, true, [50], {"value": 50}] {
		"amount_not_allowed" in codes({"amount": amount})
	}
}

test_each_currency_has_its_own_limits if {
	codes({"amount": 15000, "currency": "jpy"}) == set()
	"amount_not_allowed" in codes({"amount": 15000, "currency": "usd"})
}

test_other_currencies_are_refused if {
	every currency in ["GBP", "", "USD ", null, 840, ["USD"]] {
		"currency_not_allowed" in codes({"amount": 1, "currency": currency})
	}
}

test_every_spelling_of_a_currency_adds_to_one_sum if {
	charge := {"name": "refunds_USD", "amount": 20, "per": "tenant", "max": 2000}
	charge in rules.charges with input as refund({"amount": 20, "currency": "Usd"})
}

test_other_tools_are_left_alone if {
	reasons := rules.deny with input as {"tool": {"name": "quote"}, "arguments": {"amount": 900}}
	not "amount_not_allowed" in {reason.code | some reason in reasons}
}
