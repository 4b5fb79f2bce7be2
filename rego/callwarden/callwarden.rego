# METADATA
# title: The decision
# description: Joins the default rules and the workspace's rules. Deny beats approval, which beats allow.
package callwarden

import data.callwarden.defaults
import data.callwarden.rules

# METADATA
# description: Whether one call may run, with the reasons and obligations.
# entrypoint: true
decision := {
	"revision": data.callwarden_bundle.revision,
	"effect": verdict.effect,
	"reasons": verdict.reasons,
	"risk": tier,
	"approval": approval_needed,
	"obligations": {
		"limits": rules.limits,
		"row_filters": rules.row_filters,
		"masks": rules.masks,
		"budgets": rules.budgets,
		"charges": rules.charges,
		"egress_only": rules.egress_only,
		"read_egress": rules.read_egress,
	},
}

# METADATA
# description: Why input.approver may not approve or reject the call. Empty if they may.
# entrypoint: true
review := {"revision": data.callwarden_bundle.revision, "refusals": rules.deny_approver}

verdict := {"effect": "deny", "reasons": refusals} if {
	refusals := rules.hide | rules.deny
	count(refusals) > 0
} else := {"effect": "allow", "reasons": set()} if {
	count(rules.require_approval) == 0
} else := {"effect": "allow", "reasons": set()} if {
	approved
} else := {"effect": "require_approval", "reasons": rules.require_approval}

# METADATA
# description: For each of input.tools, whether the caller may use it, and what it may see of the sources.
# entrypoint: true
access := {
	"revision": data.callwarden_bundle.revision,
	"tools": [answer |
		some tool in object.get(input, "tools", [])

		# regal ignore:with-outside-test-context,comprehension-term-assignment
		answer := tool_access with input as {"caller": input.caller, "tool": tool}
	],
}

tool_access := {
	"hidden": rules.hide,
	"obligations": {"row_filters": rules.row_filters, "masks": rules.masks},
}

tier := defaults.highest(rules.risk)

approval_needed := {"approvers": max(rules.approvers | {1}), "mfa": tier == "critical"}

approved if {
	input.approval.state == "approved"
	count(valid_approvers) >= approval_needed.approvers
}

valid_approvers contains approver.subject if {
	some approver in input.approval.approvers
	approver.tenant == input.caller.tenant
	defaults.is_another_person(approver)
	has_enough_proof(approver)
}

has_enough_proof(_) if approval_needed.mfa == false

has_enough_proof(approver) if approver.mfa == true
