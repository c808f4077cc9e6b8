import asyncio
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from servers import Server, Stream, chat_model, dead_url, sse, status

from handrail import Message
from handrail.providers import retries
from handrail.providers.client import complete
from handrail.providers.errors import CallError
from handrail.providers.settings import ModelSettings
from handrail.providers.transport import connections

KEY = "fake-" + "key-" + "0123456789"
HI = {"choices": [{"message": {"content": "Hi"}}]}

pytestmark = pytest.mark.usefixtures("waits")


async def ask(url, attempts=None, **settings):
    settings = ModelSettings(base_url=f"{url}/v1", model="m", **settings)
    return await complete(settings, [Message("user", "Hello")], attempts=attempts)


@pytest.mark.parametrize("code", [408, 409, 429, 500, 502, 503, 504, 520, 529])
async def test_a_passing_fault_is_retried_and_each_attempt_is_recorded(code):
    attempts = []
    with chat_model(lambda request: status(code, "Busy") if request.number < 3 else "Hi") as model:
        message = await ask(model.url, attempts)
    fault = f"HTTP {code} from 127.0.0.1:{model.port}: Busy"
    assert [attempt.fault for attempt in attempts] == [fault, fault, None]
    assert message.seconds <= attempts[-1].seconds


@pytest.mark.parametrize("code", [400, 401, 404, 422])
async def test_any_other_status_is_not_retried(code):
    with Server(lambda _: status(code, "No\nway")) as server, pytest.raises(CallError, match=r"No way$") as caught:
        await ask(server.url)
    assert (caught.value.status, len(server.requests)) == (code, 1)


@pytest.mark.parametrize("count", [0, 3])
async def test_a_dead_endpoint_is_tried_a_bounded_number_of_times(count, waits):
    attempts = []
    with dead_url() as url, pytest.raises(CallError, match=r"cannot connect to .*: Connection refused") as caught:
        await ask(url, attempts, retries=count)
    assert (len(attempts), caught.value.status) == (1 + count, None)
    assert all(0.25 <= wait <= 0.5 * 2**index for index, wait in enumerate(waits))


async def test_the_wait_that_the_server_asks_for_is_kept(waits):
    with chat_model(lambda request: status(429, retry_after="7") if request.number == 1 else "Hi") as model:
        await ask(model.url)
    assert waits == [7]


def test_retry_after_is_seconds_or_a_date_and_is_capped():
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=40), usegmt=True)
    assert 20 < retries.seconds_asked(soon) <= 40
    assert [retries.seconds_asked(each) for each in ("1.5", "86400", "inf")] == [1.5, 60, 60]
    assert not any(map(retries.seconds_asked, [None, "", "soon", "-1", "nan", "Sun, 06 Nov 1994 08:49:37 GMT"]))


@pytest.mark.slow
@pytest.mark.parametrize(("ends", "complaint"), [("hang", r"within 0\.3 s"), ("break", "connection broke")])
async def test_a_stalled_or_broken_stream_is_retried_from_its_start(ends, complaint):
    pieces = sse({"choices": [{"delta": {"content": "So far"}}]})
    with Server(lambda _: Stream(pieces, ends=ends)) as server, pytest.raises(CallError, match=complaint) as caught:
        await ask(server.url, stream=True, timeout=0.3, retries=1)
    assert (caught.value.partial.content, len(server.requests)) == ("So far", 2)


async def test_a_server_that_never_answers_times_out():
    with Server(lambda _: asyncio.sleep(60)) as server, pytest.raises(CallError, match="no complete reply within"):
        await ask(server.url, timeout=0.05, retries=0)


async def test_an_answer_that_is_not_http_is_an_error():
    async def babble(reader, writer):
        await reader.readuntil(b"}]}")
        writer.write(b"220 mail server ready\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(babble, "127.0.0.1", 0) as server:
        with pytest.raises(CallError, match="not HTTP"):
            await ask(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
async def test_an_endless_reply_is_refused(content_type):
    endless = iter(lambda: b" " * 2**20, None)
    with Server(lambda _: Stream(endless, content_type)) as server, pytest.raises(CallError, match="larger than 32 MB"):
        await ask(server.url)


async def test_a_redirect_is_not_followed():
    with chat_model("Hi") as other, Server(lambda _: status(307, location=other.url)) as server:  # noqa: SIM117
        with pytest.raises(CallError, match="redirects are not followed"):
            await ask(server.url)
    assert other.requests == []


@pytest.mark.parametrize("padding", [0, 350, 3190])
async def test_an_echoed_key_is_in_no_message_even_in_part(padding):
    attempts = []
    with Server(lambda _: status(401, "." * padding + KEY)) as server, pytest.raises(CallError) as caught:
        await ask(server.url, attempts, api_key=KEY)
    assert "fake" not in f"{caught.value!r} {attempts}"
    assert len(str(caught.value)) <= 400


async def test_calls_share_a_connection_and_no_cookie():
    def answer(request):
        return status(200, '{"choices": [{"message": {"content": "Hi"}}]}', set_cookie="login=1")

    with Server(answer) as server:
        async with connections():
            for _ in range(2):
                await ask(server.url.replace("127.0.0.1", "localhost"))
    first, second = server.requests
    assert first.port == second.port
    assert "Cookie" not in second.headers


async def test_no_call_waits_for_a_free_connection():
    everyone = asyncio.Barrier(120)

    async def answer(request):
        await everyone.wait()
        return HI

    with Server(answer) as server:
        async with connections():
            replies = await asyncio.gather(*(ask(server.url, timeout=20, retries=0) for _ in range(120)))
    assert {reply.content for reply in replies} == {"Hi"}
