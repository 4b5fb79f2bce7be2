"""Our own runners. They run in the jail, under the interpreter of the service."""
