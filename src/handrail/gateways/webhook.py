"""Announcing a waiting call, as version 1.0.0 of the Standard Webhooks specification has it."""

import asyncio
import hmac
import json
import logging
import os
import random
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import partial

from aiohttp import ClientError

from handrail.core.concurrency import in_thread
from handrail.core.errors import InputError
from handrail.gateways.approvals import as_data
from handrail.gateways.http import http_url
from handrail.providers.transport import Pool
from handrail.store.approvals import Approvals, State, StoredRequest

logger = logging.getLogger("handrail.webhook")

SECRET_VARIABLE = "HANDRAIL_WEBHOOK_SECRET"
_TIMEOUT = 15
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60
_LARGEST_BODY = 20_000
_ALWAYS_SENT = ("id", "state", "asked", "expires", "stage")
_GONE = 410


class Webhook:
    """Nothing waits for a delivery, and nothing that the receiver says is taken for an answer."""

    def __init__(self, url: str) -> None:
        self._url, self._keys = http_url(url, "--webhook", "https://ops.shop.test/hook"), _keys_in_environment()
        self._deliveries: dict[str, asyncio.Task[None]] = {}
        self._is_gone = False

    def announce(self, approvals: Approvals, approval: str) -> None:
        if approval not in self._deliveries:
            self._deliveries[approval] = task = asyncio.create_task(self._deliver(approvals, approval))
            task.add_done_callback(lambda _: self._deliveries.pop(approval))

    async def _deliver(self, approvals: Approvals, approval: str) -> None:
        """Tries until it arrives, or until nobody could answer any more."""
        pause = _FIRST_PAUSE
        while not self._is_gone:
            asked_for = 0.0
            with suppress(InputError):  # The store is down.
                found = await in_thread(partial(approvals.find, [approval], masked=True))
                if not found or found[0].answer or found[0].state is State.EXPIRED:
                    return
                if found[0].is_open:  # One that seems abandoned may only be cut off from the store.
                    if (delay := await self._attempt(found[0])) is None:
                        return
                    asked_for = min(delay, found[0].seconds_left)
            await asyncio.sleep(max(asked_for, pause * random.uniform(0.75, 1.25)))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _attempt(self, stored: StoredRequest) -> float | None:
        """None once it has arrived, or else how long the receiver asks to be left alone."""
        body = _event(stored)
        name, now = f"msg_{stored.id}_{stored.asked:.0f}", f"{time.time():.0f}"
        signatures = (hmac.digest(key, f"{name}.{now}.".encode() + body, "sha256") for key in self._keys)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": now,
            "webhook-signature": " ".join(f"v1,{b64encode(each).decode()}" for each in signatures),
        }
        pool, delay = Pool(), 0.0
        try:
            async with asyncio.timeout(_TIMEOUT), pool.request("POST", self._url, data=body, headers=headers) as reply:
                if 200 <= reply.status < 300:
                    return None
                why, after = f"it answered {reply.status}", reply.headers.get("Retry-After", "")
                delay = float(after) if after.isdecimal() else 0
                self._is_gone |= reply.status == _GONE
        except (ClientError, OSError, InputError) as error:
            why = type(error).__name__  # Its message may quote the URL, and that may hold a key.
        finally:
            await pool.close()
        sequel = "No more are sent until a restart" if self._is_gone else "It is tried again"
        logger.error("the webhook for approval %s failed: %s. %s.", stored.id, why, sequel)
        return delay


def _event(stored: StoredRequest) -> bytes:
    """One that is too large leaves the call out, since half of it would mislead an approver."""
    data = as_data(stored)
    event = {"type": "approval.requested", "timestamp": data["asked"], "data": data}
    if len(body := json.dumps(event).encode()) <= _LARGEST_BODY:
        return body
    return json.dumps(event | {"data": {key: data[key] if key in _ALWAYS_SENT else None for key in data}}).encode()


def _keys_in_environment() -> list[bytes]:
    """With several, each signs, so that a receiver can change over from one to the next."""
    with suppress(ValueError):
        secrets = os.environ.get(SECRET_VARIABLE, "").split()
        keys = [b64decode(each.removeprefix("whsec_"), validate=True) for each in secrets]
        if keys and all(24 <= len(key) <= 64 for key in keys):
            return keys
    raise InputError(
        f"--webhook needs {SECRET_VARIABLE}: whsec_ and 24 to 64 bytes in base64, as from `openssl rand -base64 32`."
    )
