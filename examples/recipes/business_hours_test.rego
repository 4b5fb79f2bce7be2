package recipes.business_hours_test

import data.callwarden.rules

is_refused(call) if {
	some reason in rules.deny with input as call
	reason.code == "outside_business_hours"
}

is_closed(tenant, moment) if is_refused({
	"tool": {"labels": ["business_hours"]},
	"caller": {"tenant": tenant},
	"time": moment,
})

test_it_opens_at_nine_and_closes_at_five if {
	is_closed("acme", "2027-01-04T13:59:59.999999Z")
	not is_closed("acme", "2027-01-04T14:00:00Z")
	not is_closed("acme", "2027-01-04T21:59:59.999999Z")
	is_closed("acme", "2027-01-04T22:00:00Z")
}

test_it_follows_summer_time if {
	is_closed("acme", "2027-03-12T13:00:00Z")
	not is_closed("acme", "2027-03-15T13:00:00Z")
	is_closed("acme", "2027-03-15T21:00:00Z")
}

test_each_tenant_has_its_own_zone if {
	is_closed("globex", "2027-01-04T03:29:59Z")
	not is_closed("globex", "2027-01-04T03:30:00Z")
}

test_weekends_and_holidays_are_closed if {
	every moment in ["2027-01-01T16:00:00Z", "2027-01-02T16:00:00Z", "2027-01-03T16:00:00Z"] {
		is_closed("acme", moment)
	}
}

test_an_unknown_tenant_or_time_is_closed if {
	is_closed("initech", "2027-01-04T15:00:00Z")
	is_refused({"tool": {"labels": ["business_hours"]}, "caller": {"tenant": "acme"}})
}

test_other_tools_run_at_any_time if {
	not is_refused({"tool": {"labels": []}, "caller": {"tenant": "acme"}, "time": "2027-01-03T03:00:00Z"})
}
