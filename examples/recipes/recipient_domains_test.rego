package recipes.recipient_domains_test

import data.callwarden.rules

refused_for(tenant, arguments) := {reason.field |
	call := {"tool": {"name": "send_email"}, "caller": {"tenant": tenant}, "arguments": arguments}
	some reason in rules.deny with input as call
	reason.code == "recipient_not_allowed"
}

refused(arguments) := refused_for("acme", arguments)

test_own_domains_are_allowed_in_any_case if {
	refused({"to": "Ann.O'Neil+tag@ACME.Example"}) == set()
	refused({"to": ["a@acme.example", "b@mail.acme.example"], "cc": [], "bcc": null}) == set()
	refused({"to": "a@acme.example", "cc": ""}) == set()
}

test_one_outsider_in_any_field_refuses_the_mail if {
	refused({"to": ["a@acme.example", "b@other.example"]}) == {"to"}
	refused({"to": "a@acme.example", "cc": "b@other.example", "bcc": ["c@other.example"]}) == {"cc", "bcc"}
}

test_what_only_looks_like_an_own_address_is_refused if {
	every address in [
		"a@notacme.example", "a@acme.example.other.example", "a@sub.acme.example", "a@acme.example.",
		"b@other.example,a@acme.example", "b@other.example;a@acme.example", "b@other.example@acme.example",
		"a@acme.example <b@other.example>", "a@acme.example\nBcc: b@other.example", "a@acme.example\n",
		"b%other.example@acme.example", "other.example!b@acme.example", "a@\u0430cme.example",
		"acme.example", "@acme.example",
	] {
		refused({"to": address}) == {"to"}
	}
}

test_what_is_no_text_is_refused if {
	every given in [7, false, {"email": "b@other.example"}, [null], [false], [["b@other.example"]]] {
		refused({"to": "a@acme.example", "cc": given}) == {"cc"}
	}
}

test_a_mail_needs_a_recipient if {
	every arguments in [{}, {"to": null}, {"to": ""}, {"to": []}] {
		refused(arguments) == {"to"}
	}
}

test_domains_belong_to_one_tenant if {
	refused_for("globex", {"to": "a@acme.example"}) == {"to"}
	refused_for("initech", {"to": "a@acme.example"}) == {"to"}
}
