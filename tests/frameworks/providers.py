"""Mocks of the providers that reason, sign and stream, and refuse a history that the real ones are known to refuse."""

import asyncio
import json
import threading
from base64 import b64encode, urlsafe_b64decode
from dataclasses import dataclass, field
from hashlib import sha256

from aiohttp import web
from servers import Server


@dataclass
class Step:
    """One reply. `text` has the pieces to stream, and a `threading.Event` among them is waited for."""

    thought: str = ""
    text: list = field(default_factory=list)
    call: dict | None = None  # The arguments of the tool "note".

    @property
    def said(self):
        return "".join(each for each in self.text if isinstance(each, str))


class Provider(Server):
    """Gives the steps in turn. A request that it would refuse fails the test."""

    shows_thoughts = True

    def __init__(self, *steps):
        super().__init__(self.handle)
        self.steps, self.given = list(steps), {}

    def handle(self, request):
        body, number = request.json, request.number
        self.check(body)
        self.given[number] = step = self.steps.pop(0)
        if not (body.get("stream") or "stream" in request.path):
            return self.reply(step, number)
        return web.Response(body=self.send(self.events(step, number)), content_type="text/event-stream")

    async def send(self, events):
        for event in events:
            if isinstance(event, threading.Event):
                if not await asyncio.to_thread(event.wait, 20):
                    self._failures.append(AssertionError("the client got no text while the model was generating"))
            else:
                yield (f"event: {event['type']}\n" if "type" in event else "").encode()
                yield f"data: {json.dumps(event)}\n\n".encode()


def signature(number):
    """It has the digits and the randomness of a real one, which a guard could take for a secret."""
    return b64encode(sha256(b"%d" % number).digest() * 3).decode()


def each_piece(step, event):
    return [each if isinstance(each, threading.Event) else event(each) for each in step.text]


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


class Chat(Provider):
    model, shows_thoughts = "gpt-4.1", False

    def check(self, body):
        waiting = set()
        for message in body["messages"]:
            assert message["role"] == "tool" or not waiting, "a call has no result"
            assert message.get("content") is not None or message.get("tool_calls"), "a message has no content"
            waiting ^= {message["tool_call_id"]} if message["role"] == "tool" else set()
            for call in message.get("tool_calls") or ():
                waiting.add(call["id"])
                self.check_call(message, call)

    def check_call(self, message, call):
        json.loads(call["function"]["arguments"])

    def thinking(self, text):
        return {}

    def call(self, number, arguments):
        return {"id": f"call_{number}", "type": "function", "function": {"name": "note", "arguments": arguments}}

    def envelope(self, kind, step, **choice):
        ending = "tool_calls" if step and step.call else "stop" if step else None
        choices = [{"index": 0, "finish_reason": ending, **choice}]
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": self.model, "choices": choices}

    def reply(self, step, number):
        calls = {"tool_calls": [self.call(number, json.dumps(step.call))]} if step.call else {}
        message = {"role": "assistant", "content": step.said or None, **self.thinking(step.thought), **calls}
        return self.envelope("chat.completion", step, message=message)

    def events(self, step, number):
        def chunk(delta, step=None):
            return self.envelope("chat.completion.chunk", step, delta=delta)

        yield chunk({"role": "assistant"})
        yield from (chunk(self.thinking(each)) for each in halves(step.thought))
        yield from each_piece(step, lambda text: chunk({"content": text}))
        if step.call:
            first, second = halves(json.dumps(step.call))
            yield chunk({"tool_calls": [{"index": 0, **self.call(number, first)}]})
            yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": second}}]})
        yield chunk({}, step)


class DeepSeek(Chat):
    model, shows_thoughts = "deepseek-reasoner", True

    def check_call(self, message, call):
        assert message.get("reasoning_content"), "reasoning_content must be passed back"

    def thinking(self, text):
        return {"reasoning_content": text}


class GeminiChat(Chat):
    model = "gemini-3-pro-preview"

    def check_call(self, message, call):
        assert call.get("extra_content") == self.call(int(call["id"][5:]), "")["extra_content"], "no thought_signature"

    def call(self, number, arguments):
        return super().call(number, arguments) | {"extra_content": {"google": {"thought_signature": signature(number)}}}


class Responses(Provider):
    model = "gpt-6.1-sol"

    def check(self, body):
        """The items of a reply come back together and in order, under their ids."""
        ids = [item.get("id") for item in body["input"]]
        for number, step in self.given.items():
            own = [item["id"] for item in self.reply(step, number)["output"]]
            if step.thought and set(own) & set(ids):
                assert own[0] in ids, "an item was provided without its required reasoning item"
                assert ids[ids.index(own[0]) :][: len(own)] == own, "reasoning without its required following item"
        for item in body["input"]:
            if item.get("type") == "reasoning":
                assert item.get("encrypted_content") in (None, signature(int(item["id"][3:])))
                assert isinstance(item["summary"], list)
        calls, results = (
            [item["call_id"] for item in body["input"] if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        assert calls == results

    def reply(self, step, number):
        output, done = [], {"status": "completed"}
        if step.thought:
            summary = [{"type": "summary_text", "text": step.thought}]
            output.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary})
            output[0]["encrypted_content"] = signature(number)
        if step.said:
            content = [{"type": "output_text", "text": step.said, "annotations": []}]
            output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content, **done})
        if step.call:
            call = {"call_id": f"call_{number}", "name": "note", "arguments": json.dumps(step.call)}
            output.append({"type": "function_call", "id": f"fc_{number}", **call, **done})
        head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": self.model}
        return head | done | {"output": output, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}

    def events(self, step, number):
        def event(kind, **fields):
            return {"type": f"response.{kind}", "sequence_number": 0, **fields}

        reply = self.reply(step, number)
        yield event("created", response=reply | {"output": [], "status": "in_progress"})
        for index, item in enumerate(reply["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            start = {key: type(item[key])() for key in item.keys() & {"summary", "content", "arguments"}}
            yield event("output_item.added", item=item | start, output_index=index)
            if item["type"] == "reasoning":
                at["summary_index"] = 0
                yield event("reasoning_summary_part.added", part={"type": "summary_text", "text": ""}, **at)
                yield from (event("reasoning_summary_text.delta", delta=each, **at) for each in halves(step.thought))
            elif item["type"] == "message":
                at |= {"content_index": 0, "logprobs": []}
                yield event("content_part.added", part=item["content"][0] | {"text": ""}, **at)
                yield from each_piece(step, lambda text, at=at: event("output_text.delta", delta=text, **at))
                yield event("output_text.done", text=step.said, **at)
            else:
                yield from (event("function_call_arguments.delta", delta=x, **at) for x in halves(item["arguments"]))
            yield event("output_item.done", item=item, output_index=index)
        yield event("completed", response=reply)


class Anthropic(Provider):
    model = "claude-sonnet-5-5"

    def check(self, body):
        signed = {signature(number): step.thought for number, step in self.given.items()}
        *earlier, last = [
            [{"type": "text", "text": each["content"]}] if isinstance(each["content"], str) else each["content"]
            for each in body["messages"]
        ]
        for blocks in (*earlier, last):
            assert blocks, "a message has no content"
            for block in blocks:
                assert block["type"] != "text" or block["text"].strip(), "text content blocks must be non-empty"
                assert block["type"] != "thinking" or signed.get(block.get("signature")) == block["thinking"], "edited"
                assert block["type"] != "tool_use" or block.keys() == {"type", "id", "name", "input"}
        if last[0]["type"] == "tool_result" and self.given[len(self.given)].thought:
            assert earlier[-1][0]["type"] == "thinking", "the last assistant message must start with its thinking"

    def reply(self, step, number):
        content = [{"type": "thinking", "thinking": step.thought, "signature": signature(number)}] * bool(step.thought)
        content += [{"type": "text", "text": step.said}] * bool(step.said)
        content += [{"type": "tool_use", "id": f"toolu_{number}", "name": "note", "input": step.call}] * bool(step.call)
        head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": self.model}
        ending = "tool_use" if step.call else "end_turn"
        return head | {"content": content, "stop_reason": ending, "usage": {"input_tokens": 7, "output_tokens": 3}}

    def events(self, step, number):
        reply = self.reply(step, number)
        yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):

            def delta(kind, index=index, **fields):
                return {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", **fields}}

            start = {key: type(block[key])() for key in block.keys() & {"thinking", "signature", "text", "input"}}
            yield {"type": "content_block_start", "index": index, "content_block": block | start}
            if block["type"] == "thinking":
                yield from (delta("thinking", thinking=each) for each in halves(step.thought))
                yield delta("signature", signature=block["signature"])
            elif block["type"] == "text":
                yield from each_piece(step, lambda text: delta("text", text=text))
            else:
                yield from (delta("input_json", partial_json=each) for each in halves(json.dumps(step.call)))
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": reply["usage"]}
        yield {"type": "message_stop"}


class Gemini(Provider):
    model = "gemini-3-pro-preview"

    def check(self, body):
        """It takes no stand-in for a signature, since the model would lose its reasoning."""
        assert all(each.get("parts") for each in body["contents"]), "contents.parts must not be empty"
        calls = [part for each in body["contents"] for part in each["parts"] if "functionCall" in part]
        sent = [b64encode(urlsafe_b64decode(part.get("thoughtSignature", ""))).decode() for part in calls]
        assert sent == [signature(number) for number, step in self.given.items() if step.call], "no thought_signature"

    def envelope(self, number, parts, ends=False):
        candidate = {
            "index": 0,
            "content": {"role": "model", "parts": parts},
            **({"finishReason": "STOP"} if ends else {}),
        }
        usage = {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10}
        return {
            "candidates": [candidate],
            "modelVersion": self.model,
            "responseId": f"r{number}",
            "usageMetadata": usage,
        }

    def last(self, step, number, text):
        own = {"functionCall": {"name": "note", "args": step.call}} if step.call else {"text": text}
        return own | {"thoughtSignature": signature(number)}

    def reply(self, step, number):
        parts = [{"text": step.thought, "thought": True}] * bool(step.thought)
        parts += [{"text": step.said}] * bool(step.said and step.call)
        return self.envelope(number, [*parts, self.last(step, number, step.said)], ends=True)

    def events(self, step, number):
        yield from (self.envelope(number, [{"text": each, "thought": True}]) for each in halves(step.thought))
        yield from each_piece(step, lambda text: self.envelope(number, [{"text": text}]))
        yield self.envelope(number, [self.last(step, number, "")], ends=True)
