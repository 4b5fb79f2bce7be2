package recipes.two_approvers_test

import data.callwarden

decided(risk, arguments, subjects) := decision if {
	call := {
		"caller": {"tenant": "acme", "subject": "bot", "end_user": "eve", "roles": ["agent"]},
		"tool": {"name": "transfer_funds", "risk": risk, "roles": [], "tenants": [], "sources": []},
		"arguments": arguments,
		"approval": {
			"state": "approved",
			"approvers": [{"tenant": "acme", "subject": subject, "mfa": true} | some subject in subjects],
		},
	}
	decision := callwarden.verdict.effect with input as call
}

test_a_large_transfer_takes_two if {
	decided("low", {"amount": 10000}, []) == "allow"
	decided("low", {"amount": 10000.01}, ["ann"]) == "require_approval"
	decided("low", {"amount": 10000.01}, ["ann", "bob"]) == "allow"
}

test_an_amount_that_is_not_plainly_small_takes_two if {
	every arguments in [{}, {"amount": null}, {"amount": "5"}, {"amount": false}, {"amount": -20000}] {
		decided("low", arguments, ["ann"]) == "require_approval"
	}
}

test_a_critical_call_takes_two if {
	decided("high", {"amount": 1}, ["ann"]) == "allow"
	decided("critical", {"amount": 1}, ["ann"]) == "require_approval"
	decided("critical", {"amount": 1}, ["ann", "bob"]) == "allow"
}

test_the_same_person_the_caller_and_its_end_user_do_not_count if {
	every second in ["ann", "bot", "eve"] {
		decided("critical", {"amount": 1}, ["ann", second]) == "require_approval"
	}
}
