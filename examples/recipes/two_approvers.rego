# Two people approve a critical call, or a large transfer. The default rules see to it that they are two different
# people of the caller's tenant, and neither the caller nor its end user.
package callwarden.rules

# `approvers` only says how many, so the call must also be held.
require_approval contains {"code": "two_approvers", "message": "Two people must approve this call."} if {
	two_must_approve
}

approvers contains 2 if two_must_approve

# `risk` also has the tiers that other rules raise the call to.
two_must_approve if "critical" in risk

two_must_approve if {
	input.tool.name == "transfer_funds"
	not two_can_be_spared
}

two_can_be_spared if {
	amount := object.get(input.arguments, "amount", null)
	is_number(amount)
	abs(amount) <= 10000
}
