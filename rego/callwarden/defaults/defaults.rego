# METADATA
# title: Conditions of the default rules
# description: Each is stated positively, so that a missing input field refuses the call.
package callwarden.defaults

tenant_may_use if input.tool.tenants == []

tenant_may_use if input.caller.tenant in input.tool.tenants

tenant_may_read_sources if {
	is_string(input.caller.tenant)
	every source in input.tool.sources {
		tenant_may_read(source)
	}
}

tenant_may_read(source) if source.all_tenants == true

tenant_may_read(source) if input.caller.tenant in source.tenants

role_may_use if {
	input.tool.roles == []
	some role in input.caller.roles
	role in {"agent", "admin"}
}

role_may_use if {
	some role in input.caller.roles
	role in input.tool.roles
}

# A name that is not a tier counts as the highest.
highest(tiers) := "read" if {
	tiers == {"read"}
} else := "low" if {
	tiers - {"read"} == {"low"}
} else := "high" if {
	tiers - {"read", "low"} == {"high"}
} else := "critical"

approval_is_open if input.approval.state in {"none", "approved"}

approver_has_standing if {
	input.approver.tenant == input.caller.tenant
	"approver" in input.approver.roles
}

is_another_person(approver) if {
	approver.subject != input.caller.subject
	approver.subject != input.caller.end_user
}
