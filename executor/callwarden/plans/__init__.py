"""A graph of calls in one request.

A plan is a call like any other, of `run_plan` or of a tool that a workspace made from a plan. Where another
tool would enter the jail, a plan's call is delegated to a task, which makes the steps' calls and then ends it.
So it holds no place in the admission queue, and outlasts the process.
"""
