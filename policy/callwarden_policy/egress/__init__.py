"""Where a call may connect to. Nothing here opens a socket."""
