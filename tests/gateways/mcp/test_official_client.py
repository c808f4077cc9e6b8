import asyncio
import os
import subprocess
import sys
from base64 import b64decode

import pytest
from mcp import Client, StdioServerParameters, types

pytestmark = pytest.mark.slow

REDACTS = {"pii": {"check": "no_pii", "stages": ["tool_result"], "on_fail": "redact"}}


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
@pytest.mark.parametrize("server", ["stdio", "http"])
@pytest.mark.parametrize("client", ["stdio", "http"])
async def test_the_rest_of_the_protocol_works_between_any_transports(
    client, server, mode, version, front, policy, sdk_url, sdk_command, store, tmp_path, eventually
):
    policy({"once": {"check": {"max_tool_calls": {"tool": "greet", "limit": 1}}, "stages": ["tool_call"]}})
    progress, mark = asyncio.Queue(), tmp_path / "cancelled"

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"name": "Kim"})

    async def report(done, total, message):
        await progress.put((done, total))

    behind = ["--url", sdk_url] if server == "http" else ["--", *sdk_command]
    target = front(client, "--policy", "policy.yaml", *behind)
    async with asyncio.timeout(60), Client(target, mode=mode, elicitation_callback=answer) as agent:
        assert agent.protocol_version == version
        assert (await agent.read_resource("note://today")).contents[0].text == "a note"
        assert (await agent.call_tool("greet", progress_callback=report)).content[0].text == "Hello, Kim"
        assert await progress.get() == (1, 2)

        lingering = asyncio.create_task(agent.call_tool("linger", {"mark": str(mark)}, progress_callback=report))
        await progress.get()
        lingering.cancel()
        await asyncio.to_thread(eventually, mark.exists)

        again = await agent.call_tool("greet")
        assert (again.is_error, '"once"' in again.content[0].text) == (True, True)
    assert store.outcomes() == ["succeeded", "unknown", None]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_redacted_model_is_still_a_structured_success(mode, front, policy, sdk_url):
    policy(REDACTS)
    async with (
        asyncio.timeout(60),
        Client(front("http", "--policy", "policy.yaml", "--url", sdk_url), mode=mode) as agent,
    ):
        paid = await agent.call_tool("pay")
    assert paid.structured_content == {"result": [{"card": "[REDACTED]", "payer": "[REDACTED]", "total": 9.5}]}
    assert (paid.is_error, "4111" in paid.model_dump_json(), "kim" in paid.model_dump_json()) == (False, False, False)


async def test_the_filesystem_server_touches_the_file_that_was_decided(front, policy, program, write, tmp_path):
    policy(REDACTS)
    write("a.txt", "open, from kim@shop.test")
    write("protected/a.txt", "marker")
    (tmp_path / "caf\u00e9.txt").symlink_to("protected/a.txt")

    async def roots(context):
        return types.ListRootsResult(
            roots=[types.Root(uri=each.as_uri()) for each in (tmp_path / "protected", tmp_path)]
        )

    target = front("stdio", "--policy", "policy.yaml", "--", program("mcp-server-filesystem"))
    async with asyncio.timeout(60), Client(target, list_roots_callback=roots) as agent:
        folders = ""
        while "protected" not in folders:  # It asks for the roots in its own time.
            folders = (await agent.call_tool("list_allowed_directories")).content[0].text
        read = await agent.call_tool("read_text_file", {"path": "a.txt"})
        assert read.content[0].text == read.structured_content["content"] == "open, from [REDACTED]"

        media = await agent.call_tool("read_media_file", {"path": "a.txt"})
        assert b64decode(media.content[0].resource.blob) == b"open, from [REDACTED]"
        assert media.structured_content["content"][0]["resource"]["blob"] == media.content[0].resource.blob

        for tool, arguments in [
            ("read_text_file", {"path": "cafe\u0301.txt"}),
            ("read_multiple_files", {"paths": ["a.txt", "protected/a.txt"]}),
            ("move_file", {"source": "protected", "destination": "output/moved"}),
        ]:
            denied = await agent.call_tool(tool, arguments)
            assert (denied.is_error, "read.deny: protected/**" in denied.content[0].text) == (True, True)


async def test_the_git_server_reads_and_commits_only_where_it_may(policy, program, write):
    def git(repository, *arguments):
        return subprocess.check_output([program("git"), "-C", repository, *arguments], text=True)

    for repository in ("output", "input"):
        write(f"{repository}/a.txt", "text")
        git(repository, "init", "-q")
    # Not a fork: here the client starts the proxy from cold.
    arguments = ["-m", "handrail", "mcp", "--policy", "policy.yaml", "--", program("mcp-server-git")]
    target = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with asyncio.timeout(60), Client(target) as agent:
        assert "a.txt" in (await agent.call_tool("git_status", {"repo_path": "input"})).content[0].text
        for repository in ("output", "input"):
            await agent.call_tool("git_add", {"repo_path": repository, "files": ["a.txt"]})
            await agent.call_tool("git_commit", {"repo_path": repository, "message": "Add a"})
    assert (git("output", "log", "--format=%s"), git("input", "status", "--short")) == ("Add a\n", "?? a.txt\n")
