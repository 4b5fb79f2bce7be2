"""Metrics, traces and logs. None of them holds an argument or an output."""
