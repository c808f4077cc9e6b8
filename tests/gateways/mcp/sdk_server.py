"""A server made with the official SDK, which speaks both protocols. As a program, it serves on stdio."""

from pathlib import Path
from typing import Annotated
from urllib.request import urlopen

import anyio
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field


class Name(BaseModel):
    name: str


class Payment(BaseModel):
    card: int
    payer: Annotated[str, Field(pattern="@")]
    total: float


def ask_name() -> Elicit[Name]:
    return Elicit("Who are you?", Name)


def build():
    server = MCPServer("sdk", log_level="ERROR")

    @server.tool()
    def read_text_file(path: str) -> str:
        return Path(path).read_text()

    @server.tool()
    def write_file(path: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Path"})], content: str) -> str:
        Path(path).write_text(content)
        return "written"

    @server.tool()
    def fetch(url: str) -> str:
        return urlopen(url).read().decode()

    @server.tool()
    async def greet(who: Annotated[Name, Resolve(ask_name)], ctx: Context) -> str:
        await ctx.report_progress(1, 2)
        return f"Hello, {who.name}"

    @server.tool()
    async def linger(mark: str, ctx: Context) -> str:
        try:
            await ctx.report_progress(1, 2)
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.Path(mark).touch()
        return mark

    @server.tool()
    def pay() -> list[Payment]:
        return [Payment(card=4111111111111111, payer="kim@shop.test", total=9.5)]

    @server.resource("note://today")
    def note() -> str:
        return "a note"

    return server


if __name__ == "__main__":
    build().run()
