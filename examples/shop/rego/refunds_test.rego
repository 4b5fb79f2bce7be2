package callwarden.rules_test

import data.callwarden.rules

refund(amount) := {"tool": {"name": "refund_order"}, "arguments": {"amount": amount}, "approval": {"state": "none"}}

too_large if {
	some reason in rules.deny
	reason.code == "refund_too_large"
}

test_a_large_refund_is_denied if {
	too_large with input as refund(501)
}

test_a_small_refund_is_not if {
	not too_large with input as refund(500)
}
