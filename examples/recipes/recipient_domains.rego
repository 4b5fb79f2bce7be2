# Mail goes only to the tenant's own domains. Each of to, cc and bcc is one plain address or a list of them.
package callwarden.rules

# In lower case. A subdomain needs an entry of its own.
recipient_domains := {"acme": {"acme.example", "mail.acme.example"}, "globex": {"globex.example"}}

deny contains {"code": "recipient_not_allowed", "message": message, "field": field} if {
	input.tool.name == "send_email"
	some field, given in recipient_fields
	some address in recipient_list(given)
	not recipient_is_allowed(address)
	message := "Each recipient must be one plain address, without a name, in one of the company's domains."
}

# Otherwise a renamed parameter would switch the rule above off.
deny contains {"code": "recipient_not_allowed", "message": "Name a recipient.", "field": "to"} if {
	input.tool.name == "send_email"
	recipient_list(recipient_fields.to) == []
}

recipient_fields := {
	"to": object.get(input.arguments, "to", null),
	"cc": object.get(input.arguments, "cc", null),
	"bcc": object.get(input.arguments, "bcc", null),
}

recipient_list(given) := given if {
	is_array(given)
} else := [] if {
	given in {null, ""}
} else := [given]

# The pattern leaves out all that can route mail elsewhere: separators, quotes, % and !, and look-alike letters.
recipient_is_allowed(address) if {
	is_string(address)
	regex.match(`^[A-Za-z0-9._+'-]+@[A-Za-z0-9.-]+$`, address)
	[_, domain] := split(lower(address), "@")
	domain in recipient_domains[input.caller.tenant]
}
