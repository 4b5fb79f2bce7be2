package recipes.masks_by_role_test

import data.callwarden.rules

masked(source, caller) := {mask.column: mask.mask |
	some mask in rules.masks with input as {"tool": {"sources": [{"name": source}]}, "caller": caller}
	mask.table == "customers"
}

everything := {"email": "redact", "phone": "last4"}

test_a_role_clears_only_its_own_columns if {
	masked("shop", {"roles": ["agent", "support"]}) == {"phone": "last4"}
	masked("shop", {"roles": ["privacy"]}) == {}
}

test_everyone_else_gets_every_mask if {
	every caller in [{"roles": ["agent", "admin"]}, {"roles": ["Support"]}, {"roles": []}, {}] {
		masked("shop", caller) == everything
	}
}

test_other_sources_are_left_alone if masked("weather", {"roles": []}) == {}
