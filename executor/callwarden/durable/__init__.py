"""Work that outlives a request and a process: DBOS workflows, on the service's own database.

Most work should be a task (see `callwarden.tasks`), which adds an owner, sealed values, cancelling, and the
step that makes a call at most once. Use the engine directly only for what has no caller waiting.
"""
