"""Work that a caller submits and comes back for.

A task has an id, an owner, a kind, a status, ordered events and a result. Polling, streams, MCP, cancelling,
links, retention and erasure are the same for every kind. To add a kind:

    async def run(job: Job) -> Outcome | Result: ...          # See job.py, and single.py for an example.
    core.tasks.kinds["plan"] = run                            # Before the service starts to serve.
    task_id, is_repeat = await core.tasks.submit(caller, Submission("plan", title, payload, fingerprint))

Our tables hold the truth, sealed. DBOS gets ids, and sees to it that one process runs each task.
"""
