"""A marker in each string position of the protocol, as its SDK's types give them, and in fields that nobody knows.

The proxy runs as a process, in front of a mock server that says what each request tells it to, and logs what it gets.
"""

import json
import random
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count

import mcp_types as types
import pytest
from markers import FILLER, Position, positions, unknown_positions
from mcp_types import methods

TOKEN, SENTENCE = "Zebrafish7", "the Zebrafish7 swims"
VERSIONS = ("2025-11-25", "2026-07-28")  # The SDK gives older versions the types of the first.

NO_CONTENT = {
    *("id", "requestId", "progressToken", "taskId", "elicitationId", "toolUseId", "nextCursor", "requestState"),
    "cursor",
    "io.modelcontextprotocol/subscriptionId",
}
"""The keys under which a single token may pass. So may a tool's name, a schema's names, and the key of a question."""
SCHEMAS = {"inputSchema", "outputSchema", "requestedSchema"}

FINDERS = [
    {"check": {"no_secrets": {"values": [TOKEN]}}, "on_fail": "redact"},
    {"check": {"banned_words": TOKEN}, "on_fail": "block"},
    {"check": {"not": {"contains": TOKEN}}, "on_fail": "replace"},
]


def current(table):
    return [(method, kind) for (method, version), kind in table.items() if version in VERSIONS]


RESULTS = [
    *current(methods.SERVER_RESULTS),
    ("tools/call", types.CreateTaskResult),
    ("tasks/get", types.GetTaskResult),
    ("tasks/cancel", types.CancelTaskResult),
    ("tasks/list", types.ListTasksResult),
    ("tasks/result", types.CallToolResult),
    ("new/method", dict[str, object]),
]
OF_ITS_OWN = [
    *current(methods.SERVER_REQUESTS),
    *current(methods.SERVER_NOTIFICATIONS),
    ("", types.TaskStatusNotification),
    ("", types.JSONRPCRequest),
]
OF_THE_CLIENT = [
    *(kind for _, kind in current(methods.CLIENT_REQUESTS)),
    *(types.GetTaskRequest, types.GetTaskPayloadRequest, types.CancelTaskRequest, types.ListTasksRequest),
    types.JSONRPCRequest,
]
CLIENT_NOTIFICATIONS = [*(kind for _, kind in current(methods.CLIENT_NOTIFICATIONS)), types.TaskStatusNotification]
CLIENT_RESULTS = [*(kind for _, kind in current(methods.CLIENT_RESULTS)), types.CreateTaskResult, dict[str, object]]


@dataclass(frozen=True)
class Sample:
    position: Position
    method: str
    """Of the client's request."""
    message: dict
    """What is sent."""
    uri: str = "note://a"

    def __str__(self):
        return f"{self.message.get('method', self.method)}: {self.position}"

    @property
    def carries_no_content(self):
        path = [step for step in self.position.path if isinstance(step, str)]
        if path[-2:] in (["tools", "name"], ["inputRequests", TOKEN], ["inputResponses", TOKEN]):
            return True
        if SCHEMAS & set(path):
            return path[-1] in (TOKEN, "$schema", "required", "type", "format")
        # In free-form data, "id" is a key like any other.
        return path == ["id"] or (path[-1] in NO_CONTENT - {"id"})


def with_files(value):
    """With a real picture or text for each filler of bytes, which the proxy would refuse whatever else it held."""
    if isinstance(value, list):
        return [with_files(item) for item in value]
    if not isinstance(value, dict):
        return value
    files = {"blob": "SGVsbG8=", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
    return {key: files.get(key, item) if item == FILLER else with_files(item) for key, item in value.items()}


def planted_in(kind, marker):
    every = positions(kind, marker) + unknown_positions(kind, marker)
    return [replace(each, value=with_files(each.value)) for each in every]


@cache
def samples(marker):
    planted = partial(planted_in, marker=marker)
    found = [Sample(each, method, {"result": each.value}) for method, kind in RESULTS for each in planted(kind)]
    found += [Sample(each.position, each.method, each.message, "file://") for each in found if "read" in each.method]
    for method in ("tools/call", "tools/list", "resources/read", "tasks/get", "ping"):
        found += [Sample(each, method, {"error": each.value}) for each in planted(types.ErrorData)]
    found += [Sample(each, "ping", each.value) for _, kind in OF_ITS_OWN for each in planted(kind)]
    return list({json.dumps([each.method, each.message, each.uri]): each for each in found}.values())


class Wire:
    """Has the server send a sample, and gives what the client hears."""

    def __init__(self, client, folder):
        self._client, self._file = client, (folder / "a.txt").as_uri()

    def heard(self, sample):
        params = {"name": "echo", "uri": self._file if sample.uri == "file://" else sample.uri, "taskId": "t"}
        if "method" in sample.message:
            params |= {"say": [sample.message], "respond": {"result": {}}}
        else:
            params |= {"respond": sample.message}
        self._client.send(id="own", method=sample.method, params=params)
        heard = [self._client.hear()]
        while heard[-1].get("id") != "own":
            heard.append(self._client.hear())
        return heard


@pytest.fixture
def run(proxy, policy, tmp_path):
    names = count()

    def run(guard, chosen):
        """Each sample, and what the client hears of it."""
        policy({"marker": guard | {"stages": ["tool_result"]}})
        # Pins would hide every definition but those of the first listing, so that one holds them all.
        defined = [
            each for each in chosen if each.method == "tools/list" and each.message.get("result", {}).get("tools")
        ]
        tools = [each.message["result"]["tools"][0] for each in defined]
        tools = [tool | {"name": f"{tool['name']}{number}"} for number, tool in enumerate(tools)]
        echo = {"name": "echo", "description": "Old.", "inputSchema": {"type": "object"}}
        wire = Wire(client := proxy("--name", next(names)), tmp_path)
        listed = client.ask("tools/list", respond={"result": {"tools": [*tools, echo]}})["result"]["tools"]
        for sample, sent, tool in zip(defined, tools, listed[:-1], strict=True):
            yield sample, sent, [tool]
        for sample in (each for each in chosen if each not in defined):
            heard = wire.heard(sample)
            yield sample, {"jsonrpc": "2.0", **({} if heard[1:] else {"id": "own"}), **sample.message}, heard

    return run


@pytest.fixture(params=["each field once", pytest.param("each position", marks=pytest.mark.slow)])
def chosen(request):
    """A type such as a text block stands in many positions. The quick tier takes one in a call, and one elsewhere."""
    shuffled = random.Random(13).sample(samples(TOKEN), len(samples(TOKEN)))
    once = {(each.position.field, each.position.path[-1], each.method == "tools/call"): each for each in shuffled}
    return shuffled if request.param == "each position" else list(once.values())


def leaks(arrivals):
    return [str(sample) for sample, _, heard in arrivals if TOKEN in json.dumps(heard)]


@pytest.mark.slow
def test_a_marker_passes_only_where_no_content_stands(run, chosen):
    chosen = [each for each in chosen if not each.carries_no_content]
    assert len(chosen) > 500
    for share, guard in enumerate(FINDERS):
        assert leaks(run(guard, chosen[share :: len(FINDERS)])) == []


@pytest.mark.slow
def test_a_sentence_does_not_pass_even_there(run):
    listed = {str(each).replace(TOKEN, SENTENCE) for each in samples(TOKEN) if each.carries_no_content}
    chosen = [each for each in samples(SENTENCE) if str(each) in listed]
    assert len(chosen) > 50
    assert leaks(run(FINDERS[0], chosen)) == []


@pytest.mark.slow
def test_what_no_guard_objects_to_arrives_as_it_was_sent(run, chosen):
    # In place of a file's bytes, the marker is neither a picture nor base64 of a text.
    chosen = [each for each in chosen if each.position.field != "BlobResourceContents.blob"]
    # The proxy follows this cursor itself.
    chosen = [each for each in chosen if each.position.field != "ListToolsResult.nextCursor"]
    arrivals = run({"check": {"banned_words": "walrus"}}, chosen)
    assert [str(sample) for sample, sent, heard in arrivals if sent not in heard] == []


def with_uri(message, uri):
    """A read of a file is decided as a call, and any other is not."""
    if message.get("method") != "resources/read" or not isinstance(message.get("params"), dict):
        return message
    return message | {"params": message["params"] | {"uri": f"{uri}/{message['params'].get('uri')}"}}


@cache
def client_samples(marker):
    """Requests, notifications, and responses to the server's own requests."""
    planted = partial(planted_in, marker=marker)
    messages = [(each, {"id": 1} | each.value) for kind in OF_THE_CLIENT for each in planted(kind)]
    messages += [(each, each.value) for kind in CLIENT_NOTIFICATIONS for each in planted(kind)]
    messages += [(each, {"id": 1, "result": each.value}) for kind in CLIENT_RESULTS for each in planted(kind)]
    messages += [(each, {"id": 1, "error": each.value}) for each in planted(types.ErrorData)]
    found = [
        Sample(each, "response", {"jsonrpc": "2.0"} | with_uri(message, uri))
        for each, message in messages
        for uri in ("note://a", "file://")
    ]
    return list({json.dumps(each.message): each for each in found}.values())


@pytest.fixture
def send(proxy, policy, scripted, tmp_path):
    def send(guard, chosen):
        """Each sample, and what the server gets of it."""
        policy({"marker": guard | {"stages": ["tool_call"]}})
        scripted.offer([{"name": FILLER, "inputSchema": {"type": "object"}}])
        client = proxy()
        with (scripted.folder / "received.jsonl").open() as log:
            log.read()
            for sample in chosen:
                client.write(json.dumps(sample.message).replace("file://", tmp_path.as_uri()))
                if {"id", "method"} <= sample.message.keys():
                    client.hear()
                client.send(id="last", method="ping")
                while client.hear().get("id") != "last":
                    pass
                yield sample, sample.message, [json.loads(line) for line in log.readlines()[:-1]]

    return send


@pytest.fixture(params=["each field once", pytest.param("each position", marks=pytest.mark.slow)])
def from_client(request):
    shuffled = random.Random(13).sample(client_samples(TOKEN), len(client_samples(TOKEN)))
    once = {(each.position.field, each.position.path[-1]): each for each in shuffled}
    return shuffled if request.param == "each position" else list(once.values())


@pytest.mark.slow
def test_a_marker_reaches_the_server_only_where_no_content_stands(send, from_client):
    chosen = [each for each in from_client if not each.carries_no_content]
    assert len(chosen) > 200
    for share, guard in enumerate(FINDERS[:2]):  # A call cannot be replaced.
        assert leaks(send(guard, chosen[share::2])) == []


@pytest.mark.slow
def test_a_sentence_does_not_reach_the_server_even_there(send):
    listed = {str(each).replace(TOKEN, SENTENCE) for each in client_samples(TOKEN) if each.carries_no_content}
    chosen = [each for each in client_samples(SENTENCE) if str(each) in listed]
    assert len(chosen) > 50
    assert leaks(send(FINDERS[0], chosen)) == []


@pytest.mark.slow
def test_what_no_guard_objects_to_reaches_the_server(send, from_client):
    # The proxy gives some requests an id of its own, and refuses a tool that is not listed and a file it cannot read.
    changed = {"CallToolRequestParams.name", "BlobResourceContents.blob"}
    chosen = [each for each in from_client if each.position.path != ("id",) and each.position.field not in changed]
    arrivals = send({"check": {"banned_words": "walrus"}}, chosen)
    assert [str(sample) for sample, _, got in arrivals if TOKEN not in json.dumps(got)] == []
