"""The only module that imports DBOS."""

import asyncio
import json
import logging
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import sqlalchemy
from dbos import DBOS, Serializer, SetWorkflowID

from callwarden.durable.engine import Workflow
from callwarden.store.database import DATABASE_FILE
from callwarden.store.schema import engine_for
from callwarden.store.store import Store
from callwarden.store.tables import now

APPLICATION_VERSION = "callwarden-1"
_THREADS = 16
_FINISHED_ARE_KEPT = timedelta(hours=1)


class _Json(Serializer):
    """In place of pickle, which would run whatever somebody had written into the database."""

    def serialize(self, data: Any) -> str:
        return json.dumps(type(data).__name__ if isinstance(data, BaseException) else data)

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "json"


def _shortened(record: logging.LogRecord) -> bool:
    """DBOS logs a traceback for each try while the database is away."""
    if record.exc_info and isinstance(error := record.exc_info[1], sqlalchemy.exc.OperationalError):
        record.msg, record.args, record.exc_info = f"{record.getMessage()} {error.orig}", (), None
    return True


def _database(store: Store) -> sqlalchemy.Engine:
    if store.cluster:
        return engine_for(store.cluster, "workflows", pool_size=2, max_overflow=2, pool_pre_ping=True)
    url = sqlalchemy.URL.create("sqlite", database=str(store.state / DATABASE_FILE))
    options = {"isolation_level": "IMMEDIATE", "timeout": 30, "check_same_thread": False}
    database = sqlalchemy.create_engine(url, connect_args=options, pool_size=1, max_overflow=0)

    @sqlalchemy.event.listens_for(database, "connect")
    def prepare(driver: Any, _: Any) -> None:
        driver.execute("PRAGMA foreign_keys = ON")
        # Calls wait for the same lock, so it is not held for a flush. What a power cut loses is redone.
        driver.execute("PRAGMA synchronous = NORMAL")

    return database


class Runtime:
    def __init__(self, store: Store, workflows: Mapping[str, Workflow]) -> None:
        self._store, self._database = store, _database(store)
        self._workflows: dict[str, Any] = {
            name: DBOS.workflow(name=name, max_recovery_attempts=None)(workflow)
            for name, workflow in workflows.items()
        }

    async def launch(self) -> None:
        logging.getLogger("dbos").addHandler(logging.NullHandler())  # Or it would add a format of its own.
        logging.getLogger("dbos").addFilter(_shortened)
        instance = DBOS(
            config={
                "name": "callwarden",
                "application_version": APPLICATION_VERSION,
                "executor_id": self._store.writer,
                "system_database_url": self._database.url.render_as_string(hide_password=False),
                "system_database_engine": self._database,
                "serializer": _Json(),
                "use_listen_notify": False,
                "enable_otlp": False,
                "log_level": "ERROR",
                "max_executor_threads": _THREADS,
            }
        )
        # DBOS runs recovered workflows on the loop that launched it, but launching blocks.
        instance._background_event_loop.set_main_loop()
        try:
            await asyncio.to_thread(DBOS.launch)
        except Exception:
            await self.stop()
            raise

    async def start(self, name: str, workflow_id: str) -> None:
        with SetWorkflowID(workflow_id):
            await DBOS.start_workflow_async(self._workflows[name], workflow_id)

    async def records(self, workflow_id: str) -> dict[str, Any]:
        return dict(
            step["output"] for step in await DBOS.list_workflow_steps_async(workflow_id) if step["output"]
        )

    async def step(self, work: Callable[[], Coroutine[Any, Any, list[Any]]]) -> list[Any]:
        return await DBOS.run_step_async({"name": "step"}, work)

    async def recover(self, writer: str) -> int:
        return len(await DBOS.recover_workflows_async([writer]))

    async def forget_finished(self) -> None:
        while finished := await DBOS.list_workflows_async(
            status="SUCCESS", completed_before=now(-_FINISHED_ARE_KEPT), limit=50, load_input=False
        ):
            await DBOS.delete_workflows_async([each.workflow_id for each in finished])

    async def stop(self) -> None:
        # DBOS has made its own pool the loop's default, and is about to close it.
        loop, pool = asyncio.get_running_loop(), ThreadPoolExecutor()
        loop.set_default_executor(pool)
        await asyncio.to_thread(DBOS.destroy, destroy_registry=True)
        loop.set_default_executor(pool)  # Any of its calls that was still under way has set its own again.
        self._database.dispose()
