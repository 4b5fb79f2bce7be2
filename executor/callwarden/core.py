"""The running parts that fronts and background work are built on."""

from dataclasses import dataclass
from pathlib import Path

from callwarden.approvals.desk import Desk
from callwarden.approvals.resumer import Resumer
from callwarden.audit.committer import Committer
from callwarden.identity.authenticator import Authenticator
from callwarden.notices.outbox import Outbox
from callwarden.outside.egress import Egress
from callwarden.pipeline.pipeline import Pipeline
from callwarden.search.finder import Finder
from callwarden.store.store import Store
from callwarden.tasks.tasks import Tasks
from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Settings
from callwarden_policy.opa.engine import Policy


@dataclass(frozen=True)
class Core:
    workspace: Workspace
    folder: Path
    """This process's own, and removed when it stops."""
    opa: Path
    store: Store
    committer: Committer
    policy: Policy
    authenticator: Authenticator
    pipeline: Pipeline
    desk: Desk
    outbox: Outbox
    tasks: Tasks
    egress: Egress
    resumer: Resumer

    @property
    def finder(self) -> Finder:
        return self.pipeline.finder

    @property
    def settings(self) -> Settings:
        return self.pipeline.reloader.catalogue.settings
