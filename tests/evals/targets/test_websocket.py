import asyncio
import json

import pytest
from aiohttp import web
from servers import Server, status

from handrail import InputError
from handrail.evals.targets import websocket
from handrail.evals.targets.base import Session
from handrail.providers.errors import CallError
from handrail.providers.transport import connections

TOKEN = "fake-" + "token-" + "0123456789"
DONE = {"type": "done"}
STREAMED = {"response": {"output": {"event": "token", "path": "$.text"}}, "stream_end": "done"}
BREAK = object()


def token(text):
    return {"type": "token", "text": text}


class Bot(Server):
    """A mock that answers each message with the list from `handler(text, number)`. A number in it is a close code."""

    def __init__(self, handler, opening=(), refusals=()):
        super().__init__(handler)
        self.opening, self.refusals, self.heard = opening, list(refusals), []

    async def _answer(self, raw):
        self.requests.append(raw)
        if self.refusals:
            return self.refusals.pop(0)
        self.socket = socket = web.WebSocketResponse(max_msg_size=0)
        socket.set_cookie("sid", str(len(self.requests)))
        await socket.prepare(raw)
        await self.say(self.opening)
        async for message in socket:
            self.heard.append(message.data)
            await self.say(self.handler(message.data, len(self.heard)), socket, raw)
        return socket

    async def say(self, frames, socket=None, raw=None):
        socket = self.socket if socket is None else socket
        for frame in frames:
            if frame is BREAK:
                raw.transport.close()
            elif isinstance(frame, int):
                await socket.close(code=frame, message=b"Go away")
            elif isinstance(frame, bytes):
                await socket.send_bytes(frame)
            else:
                await socket.send_str(frame if isinstance(frame, str) else json.dumps(frame))

    @property
    def ws(self):
        return self.url.replace("http", "ws", 1)


def counting(text, number):
    return [token("Reply "), token(str(number)), DONE]


@pytest.fixture
async def session():
    yield (session := Session())
    await session.close()


@pytest.fixture
def ask(http, talk, session):
    """Talks to a bot, and leaves the socket closed."""

    async def ask(bot, *inputs, path="", **settings):
        with bot:
            try:
                await talk(http(bot.ws + path, **{"retries": 0, **STREAMED, **settings}), *inputs, session=session)
            finally:
                await session.close()
        return [message for message in session.messages if message.role == "assistant"]

    return ask


async def test_a_conversation_has_one_socket_with_the_targets_headers(ask, session):
    session.vars = {"key": TOKEN, "room": "a/b"}
    bot, headers = Bot(counting), {"Authorization": "Bearer {{ key }}"}
    replies = await ask(bot, 'Say "a"', "b", path="/chat?room={{ room }}", headers=headers)
    assert ([each.content for each in replies], session.chunks) == (["Reply 1", "Reply 2"], ["Reply ", "2"])
    assert list(map(json.loads, bot.heard)) == [{"message": 'Say "a"'}, {"message": "b"}]
    [handshake] = bot.requests
    assert (handshake.headers["Authorization"], handshake.query["room"]) == (f"Bearer {TOKEN}", "a/b")
    assert (len(session.attempts), TOKEN in session.credentials, replies[0].seconds > 0) == (2, True, True)


def test_each_trial_has_a_socket_of_its_own_which_ends_with_it(run_suite):
    with Bot(counting) as bot:
        target = {"type": "http", "url": bot.ws, "request": "{{ input }}", **STREAMED}
        case = {"turns": [{"input": "a"}, {"input": "b"}], "expect": [{"contains": "Reply"}]}
        finished = run_suite({"target": target, "repeats": 3, "concurrency": 1, "cases": [case]})
        assert (finished.code, len(bot.requests), bot.heard, bot.socket.close_code) == (0, 3, ["a", "b"] * 3, 1000)
    assert not any("Cookie" in each.headers for each in bot.requests)


@pytest.mark.parametrize("frame", ["Grüße", "Grüße".encode()])
async def test_a_reply_can_be_one_plain_message(ask, frame):
    settings = {"request": "{{ input }}", "response": {}, "stream_end": {"path": "$"}}
    assert [each.content for each in await ask(Bot(lambda *_: [frame]), "a", "b", **settings)] == ["Grüße"] * 2


@pytest.mark.parametrize(
    ("last", "complaint"),
    [
        ([1000], r"closed before the reply's end \(code 1000: Go away\)"),
        ([1011], "code 1011.*Its events were: token"),
        ([BREAK], "code 1006"),
        ([{"type": "error", "detail": "Busy"}], "reported an error: .*Busy"),
        (['{"type": "tok'], "is not JSON"),
        ([b"\xff"], "is not utf-8 text"),
        ([{"type": "done", "finish_reason": "length"}], "at the token limit"),
        ([{"type": "end"}], "no complete reply within 0.2 s. Its events were: token, end"),
    ],
)
async def test_a_reply_that_does_not_reach_its_end_is_an_error_that_keeps_its_text(ask, session, last, complaint):
    with pytest.raises(CallError, match=complaint):
        await ask(Bot(lambda *_: [token("Hi"), *last]), "a", timeout=0.2 if "within" in complaint else 60)
    assert (session.messages[-1].content, bool(session.messages[-1].unfinished)) == ("Hi", True)


async def test_text_after_the_end_is_an_error_and_is_not_lost(ask, session):
    with pytest.raises(CallError, match="stream_end does not mark its end"):
        await ask(Bot(lambda *_: [token("One."), DONE, token(" Two."), DONE]), "a")
    assert session.messages[-1].content == "One. Two."


async def test_data_after_the_end_belongs_to_the_same_reply(ask):
    response = STREAMED["response"] | {"context": "$.sources"}
    replies = await ask(Bot(lambda _, n: [token("Hi"), DONE, {"sources": [f"S{n}"]}]), "a", "b", response=response)
    assert [each.context for each in replies] == [("S1",), ("S2",)]


async def test_what_comes_between_turns_is_not_taken_for_the_next_reply(http, talk, session):
    with Bot(counting) as bot:
        await talk(target := http(bot.ws, **STREAMED), "a", session=session)
        bot._run(bot.say([token("Also this."), DONE]))
        with pytest.raises(CallError, match="after its last event"):
            await talk(target, "b", session=session)
    assert (session.messages[-1].content, len(bot.heard)) == ("Also this.", 1)


async def test_a_greeting_is_not_taken_for_the_reply(ask):
    with pytest.raises(CallError, match="greeting: true"):
        await ask(Bot(counting, [token("Welcome."), DONE]), "a")


async def test_a_greeting_stands_beside_the_first_reply_and_may_give_the_id(ask):
    bot, response = Bot(counting, [{"id": "s-1"}, token("Welcome."), DONE]), {"conversation_id": "$.id"}
    settings = {"request": ["{{ conversation_id }}", "{{ input }}"], "response": STREAMED["response"] | response}
    first, second = await ask(bot, "a", "b", greeting=True, **settings)
    assert (first.content, [(each.name, each.text) for each in first.asides]) == ("Reply 1", [("greeting", "Welcome.")])
    assert (second.content, second.asides, bot.heard) == ("Reply 2", [], ['["s-1","a"]', '["s-1","b"]'])


@pytest.mark.slow
async def test_a_first_turn_is_tried_again_on_a_new_socket(ask, session):
    bot = Bot(lambda text, n: [token("Mail a@b.test"), 1012] if n == 1 else counting(text, n), (), [status(503)])
    [reply] = await ask(bot, "a", retries=2)
    assert (reply.content, [each.text for each in reply.asides]) == ("Reply 2", ["Mail a@b.test"])
    assert [each.fault is None for each in session.attempts] == [False, False, True]


@pytest.mark.parametrize("script", [{1: [token("Hi"), DONE, 1000]}, {1: [token("Hi"), DONE], 2: [1012]}])
async def test_a_conversation_does_not_go_on_with_an_agent_that_has_forgotten_it(ask, session, script):
    session.vars = {"history": "A var, and not the conversation."}
    bot = Bot(lambda text, number: script.get(number) or counting(text, number))
    with pytest.raises(CallError, match=r"would not know what was said|code 1012"):
        await ask(bot, "a", "b", retries=3, request=["{{ history }}", "{{ input }}"])
    assert len(bot.requests) == 1


async def test_one_that_is_sent_with_each_message_goes_on_over_a_new_socket(ask):
    bot = Bot(lambda text, number: [*counting(text, number), 1000])
    replies = await ask(bot, "a", "b", request={"messages": "{{ messages }}"})
    assert ([each.content for each in replies], len(bot.requests)) == (["Reply 1", "Reply 2"], 2)
    assert bot.requests[-1].headers["Cookie"] == "sid=1"


@pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
async def test_a_redirect_is_not_followed(ask, code):
    with Bot(counting) as other, pytest.raises(CallError, match=f"HTTP {code} .* redirects are not followed"):
        await ask(Bot(counting, refusals=[status(code, location=other.url)]), "a", retries=3)
    assert other.requests == []


@pytest.mark.parametrize(
    ("bot", "complaint"),
    [
        (lambda: Bot(counting, refusals=[status(401, f"Bad key {TOKEN}")]), r"HTTP 401 .*: Bad key \[redacted\]$"),
        (lambda: Bot(counting, refusals=[status(200, "A page")]), "HTTP 200 .*: A page"),
        (lambda: Bot(lambda *_: [{"error": f"Bad key {TOKEN}"}]), r"Bad key \[redacted\]$"),
        (lambda: Bot(counting, [1008]), "code 1008: Go away"),
    ],
)
async def test_a_refusal_is_not_tried_again_and_shows_no_credential(ask, session, bot, complaint):
    with pytest.raises(CallError, match=complaint):
        await ask(bot(), "a", path=f"/?token={TOKEN}", retries=3)
    assert [TOKEN in each.fault for each in session.attempts] == [False]


@pytest.mark.parametrize("frames", [[token("a" * 2000)], [token("a" * 100)] * 20, [token("a"), DONE, *["b" * 600] * 2]])
async def test_a_reply_that_is_too_large_is_an_error(ask, monkeypatch, frames):
    monkeypatch.setattr(websocket, "LARGEST_REPLY", 1000)
    with pytest.raises(CallError, match="is larger than"):
        await ask(Bot(lambda *_: frames), "a")


async def test_the_servers_pings_are_answered_between_turns(http, talk, session):
    ponged = asyncio.Event()

    async def answer(raw):
        await (socket := web.WebSocketResponse(autoping=False)).prepare(raw)
        async for message in socket:
            if message.type is web.WSMsgType.TEXT:
                await socket.send_json(token("Hi") | {"event": "done"})
            elif message.type is web.WSMsgType.PING:
                await socket.pong(message.data)
            else:
                ponged.set()
            sockets.append(socket)
        return socket

    sockets, runner = [], web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await talk(http(f"ws://127.0.0.1:{runner.addresses[0][1]}", **STREAMED), "a", session=session)
    await sockets[0].ping()
    await asyncio.wait_for(ponged.wait(), 30)
    await session.close()
    await runner.cleanup()
    assert session.messages[-1].content == "Hi"


async def test_each_turn_keeps_to_the_runs_pace(ask):
    turns = []

    async def pace():
        turns.append(None)

    async with connections(pace):
        await ask(Bot(counting), "a", "b")
    assert len(turns) == 2


def test_a_socket_on_a_production_host_is_refused(run_suite, write):
    write("policy.yaml", {"production_hosts": ["https://bot.test"], "guards": {"pii": {"check": "no_pii"}}})
    target = {"type": "http", "url": "wss://bot.test/chat", "request": "{{ input }}", **STREAMED}
    finished = run_suite({"target": target, "policy": "policy.yaml", "cases": [{"input": "a", "expect": ["no_pii"]}]})
    assert (finished.code, "is on bot.test" in finished.err) == (2, True)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"stream_end": None}, 'needs a "stream_end"'),
        ({"method": "PUT"}, "target.method does not apply to a WebSocket"),
        ({"request": None, "url": "ws://bot.test/{{ input }}"}, 'needs a "request" to send'),
        ({"request": '{"prompt": "{{ input }}"}'}, "target.request is JSON in a text"),
        ({"url": "ws://{{host}}/chat"}, "cannot have a template in its host"),
        ({"url": "ws://"}, "target.url should be a URL"),
        ({"url": "http://bot.test", "greeting": True}, "target.greeting is only for a WebSocket"),
    ],
)
def test_wrong_settings_are_refused_at_load(http, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        http(**{"url": "ws://bot.test", **STREAMED, **settings})
