# For tools that reach a system that all tenants share: no argument may name another tenant, or its files.
# Where you can, bind the parameter to the caller, or give the source a tenant_column, instead.
package callwarden.rules

# In lower case, without _ and -.
tenant_parameters := {"tenant", "tenants", "tenantid", "tenantids"}

deny contains {"code": "other_tenant", "message": "Name only the caller's own tenant.", "field": path[0]} if {
	"multi_tenant" in input.tool.labels
	walk(input.arguments, [path, value])
	name := path[count(path) - 1]
	is_string(name)
	regex.replace(lower(name), `[_-]`, "") in tenant_parameters
	not tenant_is_own(value)
}

deny contains {"code": "other_tenant", "message": message, "field": "path"} if {
	input.tool.name == "read_file"
	not tenant_owns_path(object.get(input.arguments, "path", null))
	message := "The path must begin with the caller's tenant and a slash, and stay inside that folder."
}

# Null and an empty list are refused too, since many systems take them for all tenants.
tenant_is_own(value) if value == input.caller.tenant

tenant_is_own(value) if value == [input.caller.tenant]

tenant_owns_path(path) if {
	is_string(path)
	startswith(path, concat("", [input.caller.tenant, "/"]))
	not ".." in split(path, "/")
	not regex.match(`[\\%[:cntrl:]]`, path)
}
