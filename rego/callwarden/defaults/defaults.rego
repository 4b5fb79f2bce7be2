# METADATA
# title: Conditions of the default rules
# description: Each is stated positively, so that a missing input field refuses the call.
package callwarden.defaults

import data.callwarden.rules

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

# The highest tier that the tool or any rule names. A name that is not a tier counts as the highest.
default risk := "critical"

risk := "read" if {
	rules.risk == {"read"}
} else := "low" if {
	rules.risk - {"read"} == {"low"}
} else := "high" if {
	rules.risk - {"read", "low"} == {"high"}
}

approval_is_open if input.approval.state in {"none", "approved"}

approval_needed := {"approvers": max(rules.approvers | {1}), "mfa": risk == "critical"}

approved if {
	input.approval.state == "approved"
	count(valid_approvers) >= approval_needed.approvers
}

valid_approvers contains approver.subject if {
	some approver in input.approval.approvers
	approver.tenant == input.caller.tenant
	is_another_person(approver)
	has_enough_proof(approver)
}

approver_has_standing if {
	input.approver.tenant == input.caller.tenant
	"approver" in input.approver.roles
}

is_another_person(approver) if {
	approver.subject != input.caller.subject
	approver.subject != input.caller.end_user
}

has_enough_proof(_) if approval_needed.mfa == false

has_enough_proof(approver) if approver.mfa == true
