# Personal columns are masked for everyone who lacks a role that is cleared for them.
package callwarden.rules

masked_columns := [
	{"source": "shop", "table": "customers", "column": "email", "mask": "redact", "clear_for": {"support", "privacy"}},
	{"source": "shop", "table": "customers", "column": "phone", "mask": "last4", "clear_for": {"privacy"}},
]

# It reads only the caller and the tool, so it also holds for schemas, cached results and stored ones.
masks contains object.remove(masked, {"clear_for"}) if {
	some masked in masked_columns
	some source in input.tool.sources
	source.name == masked.source
	not masked_is_cleared(masked)
}

masked_is_cleared(masked) if {
	some role in input.caller.roles
	role in masked.clear_for
}
