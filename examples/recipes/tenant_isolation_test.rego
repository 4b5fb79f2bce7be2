package recipes.tenant_isolation_test

import data.callwarden.rules

refused(tool, arguments) := {reason.field |
	some reason in rules.deny with input as {"tool": tool, "caller": {"tenant": "acme"}, "arguments": arguments}
	reason.code == "other_tenant"
}

shared := {"name": "search", "labels": ["multi_tenant"]}

files := {"name": "read_file", "labels": []}

test_the_own_tenant_may_be_named if {
	refused(shared, {"tenant": "acme", "filter": {"tenant_ids": ["acme"]}, "text": "globex"}) == set()
}

test_no_other_value_may if {
	every value in ["globex", "ACME", "acme ", "", "*", null, false, 1, [], ["acme", "globex"], {"ne": "acme"}] {
		refused(shared, {"tenant": value}) == {"tenant"}
	}
}

test_it_is_found_at_any_depth_and_in_any_spelling if {
	refused(shared, {"items": [{"tenantId": "acme"}, {"Tenant-ID": "globex"}]}) == {"items"}
}

test_own_files_may_be_read if refused(files, {"path": "acme/reports/q1..q2.csv"}) == set()

test_no_other_path_may if {
	refused(files, {}) == {"path"}
	every path in [
		"globex/a", "acme2/a", "ACME/a", "/acme/a", "acme", "acme/../globex/a", "acme/..",
		`acme/..\globex`, "acme/%2e%2e/globex", "acme/..\u0000/a", null, ["acme/a"],
	] {
		refused(files, {"path": path}) == {"path"}
	}
}
