# METADATA
# title: Reading input.usage
package callwarden.usage

# METADATA
# description: What has been charged under a name. It is 0 before the first charge, never undefined.
# entrypoint: true
total(used, name) := sum([entry.amount | some entry in used.sums; entry.name == name])
