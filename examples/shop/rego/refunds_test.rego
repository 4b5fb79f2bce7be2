package callwarden.rules_test

import data.callwarden.rules

refund(amount) := {"tool": {"name": "refund_order"}, "arguments": {"amount": amount}, "approval": {"state": "none"}}

test_a_large_refund_is_denied if {
	count(rules.deny) == 1 with input as refund(501)
}

test_a_small_refund_is_not if {
	count(rules.deny) == 0 with input as refund(500)
}
