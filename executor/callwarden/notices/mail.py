"""SMTP, on a connection that the proxy has checked."""

import contextlib
import ssl
from email.message import EmailMessage

import aiosmtplib

from callwarden.notices.settings import Smtp
from callwarden_policy.errors import Failed, Fault
from callwarden_sandbox.egress.dialler import lost
from callwarden_sandbox.egress.passage import Passage

_REFUSALS = (aiosmtplib.SMTPResponseException, aiosmtplib.SMTPRecipientsRefused)


async def send(
    passage: Passage, smtp: Smtp, password: str | None, tls: ssl.SSLContext, message: EmailMessage
) -> list[str]:
    """Gives the recipients that the server refused, where it took others."""
    async with passage.connection("SMTP", smtp.destination) as connected:
        client = aiosmtplib.SMTP(
            sock=connected,
            hostname=smtp.destination.host,
            local_hostname=smtp.sender.partition("@")[2],
            username=smtp.user or None,
            password=password,
            use_tls=smtp.security == "implicit",
            start_tls=smtp.security == "starttls",
            tls_context=tls,
        )
        with contextlib.closing(client):
            try:
                await client.connect()
                passage.taken += 1
                refused, _ = await client.send_message(message)
            except _REFUSALS as error:
                passage.taken = 0
                raise _refusal(error) from None
            except (aiosmtplib.SMTPException, OSError) as error:
                raise lost(smtp.destination) if passage.taken else _unusable(smtp, error) from None
            with contextlib.suppress(aiosmtplib.SMTPException, OSError):
                await client.quit(timeout=1)
            return list(refused)


def _refusal(error: aiosmtplib.SMTPResponseException | aiosmtplib.SMTPRecipientsRefused) -> Failed:
    """The server's own words are left out, since they may quote the login."""
    first = error.recipients[0] if isinstance(error, aiosmtplib.SMTPRecipientsRefused) else error
    what = {aiosmtplib.SMTPRecipientRefused: "recipients", aiosmtplib.SMTPAuthenticationError: "login"}
    message = f"The mail server refused the {what.get(type(first), 'message')} with code {first.code}."
    return Failed(Fault("channel_failed", message), retryable=400 <= first.code < 500)


def _unusable(smtp: Smtp, error: Exception) -> Failed:
    if isinstance(error.__cause__ or error, ssl.SSLError) or not isinstance(error, OSError):
        message = f"{smtp.destination} offers no trusted TLS, or no login that fits. Tell the operator."
        return Failed(Fault("tls_failed", message))
    return Failed(
        Fault("host_unreachable", f"{smtp.destination} did not answer as a mail server."), retryable=True
    )
