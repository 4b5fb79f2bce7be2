"""Opens the service's parts in order, and joins them."""

import contextlib
import functools
import logging
import shutil
from pathlib import Path

from callwarden import programs
from callwarden.approvals.desk import Desk
from callwarden.approvals.resumer import Resumer
from callwarden.audit.committer import Committer
from callwarden.budgets.breaker import Breaker
from callwarden.core import Core
from callwarden.data.locations import Locator
from callwarden.identity.authenticator import Authenticator
from callwarden.jails import proven_sandbox
from callwarden.metrics import Metrics
from callwarden.notices.notifier import Notifier
from callwarden.notices.outbox import Outbox
from callwarden.outside.egress import Egress
from callwarden.pipeline import references
from callwarden.pipeline.admission import Admission
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.cache import Cache
from callwarden.pipeline.execution import Execution
from callwarden.pipeline.gate import Gate
from callwarden.pipeline.ledger import Ledger
from callwarden.pipeline.pipeline import Pipeline
from callwarden.pipeline.queries import Queries
from callwarden.pipeline.release import Release
from callwarden.pipeline.runner import Runner
from callwarden.plans.evaluator import Evaluator
from callwarden.plans.plans import Plans
from callwarden.registry.reloader import Reloader
from callwarden.search.finder import Finder
from callwarden.store.store import Store
from callwarden.tasks import single
from callwarden.tasks.tasks import Tasks
from callwarden.telemetry.tracing import stopwatches
from callwarden.upstream.upstreams import Upstreams
from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Settings
from callwarden_policy.opa.client import OpaClient
from callwarden_policy.opa.engine import ExternalPolicy, ManagedPolicy, Policy

log = logging.getLogger(__name__)


async def assemble(
    stack: contextlib.AsyncExitStack, workspace: Workspace, settings: Settings, ports: tuple[int, int]
) -> Core:
    """`stack` closes them again. `ports` are the service's own, which no tool may reach."""
    store = stack.enter_context(contextlib.closing(Store(workspace.state, "node")))
    folder = workspace.state / f"{store.writer}.run"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    committer = await stack.enter_async_context(contextlib.aclosing(Committer(store)))
    sandbox = await stack.enter_async_context(proven_sandbox(folder))
    locator = await stack.enter_async_context(contextlib.aclosing(Locator(workspace, sandbox)))

    egress = await stack.enter_async_context(contextlib.aclosing(Egress(workspace.root, settings)))
    egress.close_own(*ports)
    egress.close(*store.servers)

    opa = await programs.opa()
    policy = await _policy(workspace, settings, opa, folder)
    stack.push_async_callback(policy.aclose)
    reloader = Reloader(workspace, settings, sandbox, policy, opa, folder)
    await reloader.reload()
    if policy.outage:
        log.error("Not ready, and every call is refused: %s", policy.outage)

    notifier = Notifier(workspace.root, egress)
    authority, ledger = Authority(policy, store.reading), Ledger(store, committer)
    upstreams = Upstreams(sandbox, egress, reloader, store, committer)
    stack.push_async_callback(upstreams.aclose)
    runner = Runner(sandbox, Queries(sandbox, locator, authority), egress, notifier, upstreams)
    runner.analyst.asks["result"] = functools.partial(references.answer, authority)
    finder = await stack.enter_async_context(contextlib.aclosing(Finder(workspace, reloader, authority)))
    metrics = Metrics()
    pipeline = Pipeline(
        reloader,
        Admission(settings.concurrency),
        authority,
        runner,
        Gate(policy, authority, ledger),
        Execution(runner, authority, locator, Cache(settings.cache_mb << 20, store.reading), Breaker()),
        ledger,
        Release(store, authority, reloader),
        metrics,
        finder,
        await stack.enter_async_context(stopwatches(metrics.laps)),
    )
    authenticator = Authenticator(store.reading, committer, settings.oidc)
    desk = Desk(store, committer, policy, reloader, metrics)
    outbox = Outbox(notifier, reloader, committer)
    resumer = Resumer(store, authenticator, pipeline, desk)
    stack.push_async_callback(resumer.stop, 0)
    tasks = Tasks(store, committer, authenticator, pipeline, resumer, outbox)
    tasks.kinds[single.KIND] = single.run
    Plans(pipeline, tasks, authenticator, Evaluator(sandbox))
    stack.push_async_callback(tasks.foreman.stop, 0)
    return Core(
        workspace,
        folder,
        opa,
        store,
        committer,
        policy,
        authenticator,
        pipeline,
        desk,
        outbox,
        tasks,
        egress,
        resumer,
    )


async def _policy(workspace: Workspace, settings: Settings, opa: Path, folder: Path) -> Policy:
    if not (external := settings.opa):
        return ManagedPolicy(opa, folder)
    token = external.token.reveal(workspace.root) if external.token else None
    return ExternalPolicy(external.url, await OpaClient.remote(external.url, external.package, token))
