package callwarden.rules_test

import data.callwarden.rules

posting_after(labels) := {"tool": {"risk": "low", "labels": ["outbound"]}, "usage": {"caller": {"labels": labels}}}

test_posting_after_personal_data_needs_approval if {
	count(rules.require_approval) == 1 with input as posting_after(["personal_data"])
}

test_posting_otherwise_does_not if {
	count(rules.require_approval) == 0 with input as posting_after([])
}
