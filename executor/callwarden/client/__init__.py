"""The Python client. It imports nothing of the server."""

from callwarden.client.async_client import AsyncClient as AsyncClient
from callwarden.client.connection import Tls as Tls
from callwarden.client.errors import CallwardenError as CallwardenError
from callwarden.client.errors import DeadlineExceeded as DeadlineExceeded
from callwarden.client.errors import NotFound as NotFound
from callwarden.client.errors import Overloaded as Overloaded
from callwarden.client.errors import Unauthenticated as Unauthenticated
from callwarden.client.errors import Unavailable as Unavailable
from callwarden.client.origin import Origin as Origin
from callwarden.client.results import Approval as Approval
from callwarden.client.results import Artifact as Artifact
from callwarden.client.results import Error as Error
from callwarden.client.results import Fault as Fault
from callwarden.client.results import Result as Result
from callwarden.client.results import RunUsage as RunUsage
from callwarden.client.results import ToolInfo as ToolInfo
from callwarden.client.sync_client import Client as Client
from callwarden.client.tasks import Progress as Progress
from callwarden.client.tasks import Task as Task
from callwarden.client.turns import Definitions as Definitions
from callwarden.client.turns import ExportNote as ExportNote
from callwarden.client.turns import Turn as Turn
from callwarden.client.turns import TurnCall as TurnCall
