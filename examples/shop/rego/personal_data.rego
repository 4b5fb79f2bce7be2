package callwarden.rules

# The caller's labels cover all its runs, so a new run id does not get round this.
require_approval contains {"code": "after_personal_data", "message": "The caller has read personal data."} if {
	"outbound" in input.tool.labels
	"personal_data" in input.usage.caller.labels
}
