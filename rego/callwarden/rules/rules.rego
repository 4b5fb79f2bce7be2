# METADATA
# title: The default rules
# description: A workspace adds to these sets from its own files. It cannot take anything out of them.
package callwarden.rules

import data.callwarden.defaults

hide contains {"code": "wrong_tenant", "message": "The tool belongs to another tenant."} if {
	not defaults.tenant_may_use
}

hide contains {"code": "wrong_tenant", "message": "The tool reads a source of another tenant."} if {
	not defaults.tenant_may_read_sources
}

hide contains {"code": "wrong_tenant", "message": "The tool uses a secret of another tenant."} if {
	some secret in input.tool.secrets
	not defaults.tenant_may_read(secret)
}

hide contains {"code": "missing_role", "message": "The caller has none of the tool's roles."} if {
	not defaults.role_may_use
}

deny contains {"code": "approval_refused", "message": "The approval was rejected or has expired."} if {
	not defaults.approval_is_open
}

require_approval contains {"code": "risk_tier", "message": message} if {
	tier := defaults.highest(risk)
	tier in {"high", "critical"}
	message := sprintf("A %s-risk call needs another person's approval.", [tier])
}

risk contains input.tool.risk

# The model chose who gets the message.
risk contains "high" if {
	input.tool.kind == "notification"
	some _ in object.get(input.arguments, "to", [])
}

deny_approver contains {"code": "not_an_approver", "message": "It takes an approver of the call's tenant."} if {
	not defaults.approver_has_standing
}

deny_approver contains {"code": "own_call", "message": "Nobody approves a call made by or for them."} if {
	not defaults.is_another_person(object.get(input, "approver", {}))
}

# These sets are empty until a workspace adds to them.
approvers contains count_of if some count_of in []

limits contains limit if some limit in []

row_filters contains filter if some filter in []

masks contains mask if some mask in []

budgets contains budget if some budget in []

charges contains charge if some charge in []

egress_only contains hosts if some hosts in []

read_egress contains host if some host in []
