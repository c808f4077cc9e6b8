import asyncio
import json
import sys

import pytest

from handrail import InputError, ToolCall
from handrail.core.history import calls_in
from handrail.providers.errors import CallError

KEY = "fake-" + "key-" + "0123456789"


@pytest.fixture
def script(tmp_path, load):
    def script(source, *arguments, **settings):
        (tmp_path / "agent.py").write_text(f"import json, os, sys, time\n{source}\n")
        return load(type="command", command=[sys.executable, "-S", "agent.py", *arguments], **settings)

    return script


async def test_the_input_and_the_arguments_arrive_as_they_are(script, talk):
    text = "$(echo a) ${#items[@]} {{ total }} é"
    session = await talk(script("print(sys.stdin.read(), sys.argv[1])", "$HOME; *"), text)
    assert session.messages[-1].content == f"{text} $HOME; *"
    assert not session.shows_tool_calls


async def test_the_environment_has_the_prompt_and_one_id_for_each_trial(script, talk):
    names = ["HANDRAIL_SYSTEM_PROMPT", "TEAM", "HANDRAIL_CONVERSATION_ID"]
    target = script(f"print(*map(os.getenv, {names}))", env={"TEAM": "blue"})
    one, other = await talk(target, "a", "b", system="Brief."), await talk(target, "a")
    assert {message.content for message in one.messages if message.is_reply} == {f"Brief. blue {one.conversation_id}"}
    assert one.conversation_id != other.conversation_id


async def test_json_carries_messages_and_vars_in_and_tool_calls_out(script, talk):
    source = "print(json.dumps({'output': sys.stdin.read(), 'tool_calls': [{'name': 'find', 'result': 'ok'}]}))"
    session = await talk(script(source, format="json"), "Hi", n=1)
    sent = {"messages": [{"role": "user", "content": "Hi"}], "vars": {"n": 1}}
    assert json.loads(session.messages[-1].content) == sent
    assert calls_in(session.messages) == (ToolCall("find", {}, "ok", id="call_1"),)
    assert session.shows_tool_calls


async def test_a_program_need_not_read_a_long_input(script, talk):
    assert (await talk(script("print('Hi')"), "x" * 1_000_000)).messages[-1].content == "Hi"


@pytest.mark.parametrize(
    ("source", "settings", "complaint"),
    [
        ("print('Hi'); sys.exit('noise ' * 50_000 + 'the cause')", {}, "exited with status 1: .*the cause$"),
        ("os.kill(os.getpid(), 9)", {}, "ended by signal 9"),
        ("print()", {}, "no text and no tool call"),
        ("os.write(1, b'\\xff')", {}, "is not UTF-8"),
        ("print('Hi')", {"format": "json"}, "is not JSON: Hi"),
        ("while True: os.write(1, b'x' * 2**20)", {}, "larger than 32 MB"),
        ("sys.exit('bad ' + os.getenv('BOT_KEY'))", {"env": {"BOT_KEY": KEY}}, r"bad \[redacted\]$"),
    ],
)
async def test_a_program_that_gives_no_reply_is_an_error(script, talk, source, settings, complaint):
    with pytest.raises(CallError, match=complaint):
        await talk(script(source, **settings), "Hi")


@pytest.mark.parametrize("ending", ["timeout", "cancellation"])
@pytest.mark.slow
async def test_the_programs_children_end_with_it(script, talk, ending):
    # The child holds a connection, which closes when it dies.
    connected = asyncio.Queue()
    async with await asyncio.start_server(lambda *ends: connected.put_nowait(ends), "127.0.0.1", 0) as server:
        address = server.sockets[0].getsockname()
        child = f"import socket, time; held = socket.create_connection({address}); time.sleep(30)"
        source = f"import subprocess\nsubprocess.run([sys.executable, '-Sc', {child!r}])"
        task = asyncio.create_task(talk(script(source, timeout=1.5 if ending == "timeout" else 30), "Hi"))
        reader, writer = await asyncio.wait_for(connected.get(), 10)
        if ending == "cancellation":
            task.cancel()
        with pytest.raises(CallError if ending == "timeout" else asyncio.CancelledError):
            await task
        assert await asyncio.wait_for(reader.read(), 10) == b""
        writer.close()


async def test_a_program_beside_the_suite_is_found_there(tmp_path, load, talk):
    (tmp_path / "agent").write_text("#!/bin/sh\necho Hi\n")
    with pytest.raises(InputError, match="is not executable"):
        load(type="command", command=["./agent"])
    (tmp_path / "agent").chmod(0o755)
    with pytest.raises(InputError, match=r'write "\./agent"'):
        load(type="command", command=["agent"])
    assert (await talk(load(type="command", command=["./agent"]), "a")).messages[-1].content == "Hi"


@pytest.mark.parametrize(
    ("command", "complaint"),
    [(["no-such-program"], "is not on the PATH"), ([], "is empty"), ("python agent.py", "should be a list")],
)
def test_a_wrong_command_is_refused_at_load(load, command, complaint):
    with pytest.raises(InputError, match=f"target.command .*{complaint}"):
        load(type="command", command=command)


def test_the_identity_follows_the_files_and_holds_no_credential(script):
    target = script("", "--api-key", KEY, f"--token={KEY}-2", "x" * 5000, env={"BOT_KEY": f"{KEY}-3"})
    before = target.identity()
    assert sorted(target.credentials()) == [KEY, f"{KEY}-2", f"{KEY}-3"]
    assert "fake" not in json.dumps(before)
    assert before["files"]["agent.py"] != script("print()").identity()["files"]["agent.py"]
