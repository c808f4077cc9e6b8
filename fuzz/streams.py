"""Any bytes as a model's reply: only `CallError` escapes, and every split into chunks gives the same events."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["handrail.providers"]):
    from handrail.providers import anthropic, openai
    from handrail.providers import client as completion
    from handrail.providers.errors import CallError
    from handrail.providers.events import JsonLines, ServerSentEvents, read_event

from pydantic_core import from_json, to_json
from seeded import fuzz

OPENAI_CALL = '{"index":0,"id":"a","function":{"name":"find","arguments":"{\\"n\\":1}"}}'
OPENAI_SAYS = f'{{"content":"Hi","refusal":null,"tool_calls":[{OPENAI_CALL}]}}'
USAGE = '"usage":{"prompt_tokens":1,"completion_tokens":2,"input_tokens":1,"output_tokens":2}'
ANTHROPIC_CALL = '{"type":"tool_use","id":"a","name":"find","input":{}}'
SEEDS = [
    f'{{"model":"m","choices":[{{"index":0,"message":{OPENAI_SAYS},"finish_reason":"stop"}}],{USAGE}}}',
    f'data: {{"choices":[{{"delta":{OPENAI_SAYS},"finish_reason":"length"}}],{USAGE}}}\r\n\r\ndata: [DONE]\n\n',
    f'data: {{"choices":[{{"delta":{{"tool_calls":[{OPENAI_CALL}]}}}}]}}\n\n: ping\n\ndata: [DONE]\n\n',
    f'{{"content":[{{"type":"text","text":"Hi"}},{ANTHROPIC_CALL}],"stop_reason":"refusal",{USAGE}}}',
    f'\ufeffevent: start\ndata: {{"type":"message_start","message":{{{USAGE}}}}}\n\n'
    f'data: {{"type":"content_block_start","index":0,"content_block":{ANTHROPIC_CALL}}}\n\n'
    'data: {"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{}"}}\n\n'
    'data: {"type":"content_block_delta","delta":{"type":"text_delta","text":"Hi"}}\n\n'
    'data: {"type":"message_delta","delta":{"stop_reason":"end_turn"}}\n\ndata: {"type":"message_stop"}\n\n',
    'event: error\ndata: {"error":{"message":"busy"}}\n\n',
]
LOOP = asyncio.new_event_loop()


def events_in(chunks, kind):
    parser = kind()
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.end()


def vet(message):
    assert message.is_reply or message.tool_calls or message.asides
    from_json(to_json(message.dump()))  # It can be stored.


def one_input(data):
    size = 1 + len(data) % 23
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    for kind in (ServerSentEvents, JsonLines):
        assert events_in(chunks, kind) == events_in([data], kind)

    async def events(parser):
        for event in parser.feed(data) + parser.end():
            yield event

    for api, codec in (("openai", openai), ("anthropic", anthropic)):
        with suppress(CallError):
            with completion._parsing(api, data):
                message = completion._message(codec, read_event(completion._well_formed(data)))
            vet(completion._usable(message))
        with suppress(CallError):
            LOOP.run_until_complete(
                completion._read_stream(SimpleNamespace(events=events), api, stream := codec.Stream())
            )
            assert b"[DONE]" in data or b"message_stop" in data or b"\\u" in data  # A cut stream is no reply.
            with completion._parsing(api, data):
                message = completion._message(codec, stream.reply())
            vet(completion._usable(message))


if __name__ == "__main__":
    fuzz(one_input, SEEDS)
