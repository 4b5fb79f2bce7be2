# Tools with the label business_hours run from 09:00 to 17:00 on working days, in the tenant's own time zone.
package callwarden.rules

hours_zones := {"acme": "America/New_York", "globex": "Asia/Kolkata"}

# As local dates.
hours_holidays := {"2027-01-01", "2027-12-24"}

deny contains {"code": "outside_business_hours", "message": message} if {
	"business_hours" in input.tool.labels
	not hours_are_open
	message := "This tool runs from 09:00 to 17:00 on working days. Tell the user."
}

# A tenant without a zone is never open.
hours_are_open if {
	local := [time.parse_rfc3339_ns(input.time), hours_zones[input.caller.tenant]]
	time.weekday(local) in {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday"}
	not sprintf("%d-%02d-%02d", time.date(local)) in hours_holidays
	time.clock(local) >= [9, 0, 0]
	time.clock(local) < [17, 0, 0]
}
