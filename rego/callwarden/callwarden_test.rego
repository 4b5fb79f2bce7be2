package callwarden_test

import data.callwarden
import data.callwarden.usage

base := {
	"caller": {"tenant": "acme", "subject": "bot", "roles": ["agent"], "attributes": {}, "end_user": "ana"},
	"tool": {"name": "lookup", "risk": "read", "roles": [], "tenants": [], "sources": []},
	"arguments": {},
	"approval": {"state": "none", "approvers": []},
}

decide(changes) := result if {
	result := callwarden.decision with input as object.union(base, changes)
		with data.callwarden_bundle.revision as "r1"
}

approved_by(risk, approvers) := {"tool": {"risk": risk}, "approval": {"state": "approved", "approvers": approvers}}

person(subject, mfa) := {"tenant": "acme", "subject": subject, "mfa": mfa}

test_effect_by_risk_tier[risk] if {
	some risk, effect in {
		"read": "allow",
		"low": "allow",
		"high": "require_approval",
		"critical": "require_approval",
		"unheard_of": "require_approval",
	}
	decide({"tool": {"risk": risk}}).effect == effect
}

test_only_listed_roles_are_allowed[name] if {
	allowed := {["agent", []], ["admin", []], ["finance", ["finance"]]}
	some role in ["agent", "approver", "auditor", "admin", "operator", "finance"]
	some named in [[], ["finance"]]
	name := sprintf("%s on %v", [role, named])
	effect := decide({"caller": {"roles": [role]}, "tool": {"roles": named}}).effect
	effect == {true: "allow", false: "deny"}[[role, named] in allowed]
}

test_tenancy[name] if {
	some name, [tool, effect] in {
		"own tool": [{"tenants": ["acme"]}, "allow"],
		"another's tool": [{"tenants": ["globex"]}, "deny"],
		"own source": [{"sources": [{"all_tenants": false, "tenants": ["acme"]}]}, "allow"],
		"source for all": [{"sources": [{"all_tenants": true, "tenants": []}]}, "allow"],
		"source for nobody": [{"sources": [{"all_tenants": false, "tenants": []}]}, "deny"],
		"one of two sources": [{"sources": [{"all_tenants": true}, {"tenants": ["globex"]}]}, "deny"],
	}
	decide({"tool": tool}).effect == effect
}

test_approval_state[name] if {
	some name, [changes, effect] in {
		"another person": [approved_by("high", [person("bo", false)]), "allow"],
		"nobody": [approved_by("high", []), "require_approval"],
		"the caller": [approved_by("high", [person("bot", true)]), "require_approval"],
		"the end user": [approved_by("high", [person("ana", true)]), "require_approval"],
		"another tenant": [approved_by("high", [{"tenant": "globex", "subject": "bo"}]), "require_approval"],
		"critical without MFA": [approved_by("critical", [person("bo", false)]), "require_approval"],
		"critical with MFA": [approved_by("critical", [person("bo", true)]), "allow"],
		"rejected": [{"approval": {"state": "rejected"}}, "deny"],
		"expired": [{"approval": {"state": "expired"}}, "deny"],
	}
	decide(changes).effect == effect
}

test_two_approvers_must_be_two_people if {
	twice := approved_by("high", [person("bo", false), person("bo", true)])
	decide(twice).effect == "require_approval" with callwarden.rules.approvers as {2}

	two := approved_by("high", [person("bo", false), person("cy", false)])
	decide(two).effect == "allow" with callwarden.rules.approvers as {2}
}

test_deny_beats_approval if {
	decide(approved_by("high", [person("bo", true)])).effect == "deny" with callwarden.rules.deny as {"no"}
}

test_a_rule_raises_the_risk_but_never_lowers_it if {
	decide({}).risk == "high" with callwarden.rules.risk as {"read", "high"}
	decide({}).risk == "critical" with callwarden.rules.risk as {"critical", "low"}
}

test_a_missing_field_never_allows[path] if {
	some path in [
		"caller", "caller/tenant", "caller/roles", "tool", "tool/risk", "tool/roles",
		"tool/tenants", "tool/sources", "approval", "approval/state",
	]
	verdict := callwarden.verdict with input as json.remove(base, [path])
	verdict.effect != "allow"
}

test_access_answers_for_each_tool if {
	tools := [base.tool, object.union(base.tool, {"tenants": ["globex"]})]
	answer := callwarden.access with input as {"caller": base.caller, "tools": tools}
		with data.callwarden_bundle.revision as "r1"
	[count(tool.hidden) | some tool in answer.tools] == [0, 1]
	answer.revision == "r1"
}

test_who_may_review[name] if {
	some name, [approver, codes] in {
		"an approver": [{"tenant": "acme", "subject": "bo", "roles": ["approver"]}, set()],
		"an agent": [{"tenant": "acme", "subject": "bo", "roles": ["agent", "admin"]}, {"not_an_approver"}],
		"another tenant": [{"tenant": "globex", "subject": "bo", "roles": ["approver"]}, {"not_an_approver"}],
		"the caller": [{"tenant": "acme", "subject": "bot", "roles": ["approver"]}, {"own_call"}],
		"the end user": [{"tenant": "acme", "subject": "ana", "roles": ["approver"]}, {"own_call"}],
		"nobody": [{}, {"not_an_approver", "own_call"}],
	}
	answer := callwarden.review with input as object.union(base, {"approver": approver})
		with data.callwarden_bundle.revision as "r1"
	{refusal.code | some refusal in answer.refusals} == codes
}

test_a_sum_that_nothing_was_charged_to_is_zero if {
	used := {"sums": [{"name": "refunds", "amount": 5}]}
	usage.total(used, "refunds") == 5
	usage.total(used, "messages") == 0
}
