"""Rules and report subscriptions that run on a schedule, as their creator.

An alert is a row. When it is due, one commit moves its next time on and makes a task, so any number of
processes fire it once. The task makes ordinary calls.
"""
