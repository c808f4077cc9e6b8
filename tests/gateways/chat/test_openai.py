import itertools

import openai
import pytest
from servers import Says, Stream, sse

GUARDS = {
    "words": {"check": {"banned_words": ["hell"]}, "stages": ["output", "tool_call"], "message": "No."},
    "pii": {"check": "no_pii", "stages": ["output", "tool_call"], "on_fail": "redact"},
}


def model(*messages, **beside):
    """Gives each message as a choice. A stream interleaves them, and sends each text a character at a time."""

    def pieces(index, message):
        yield {"index": index, "delta": {"role": "assistant"}, **beside}
        for key, value in message.items():
            for piece in value if isinstance(value, str) else [value]:
                yield {"index": index, "delta": {key: piece}}
        yield {"index": index, "delta": {}, "finish_reason": "stop"}

    def answer(request):
        head = {"id": "c", "created": 1, "model": "m", "object": "chat.completion", "region": "north"}
        if not request.json.get("stream"):
            choices = [
                {"index": index, "message": {"role": "assistant", **message}, "finish_reason": "stop", **beside}
                for index, message in enumerate(messages)
            ]
            return head | {"choices": choices}
        mixed = itertools.chain(*itertools.zip_longest(*itertools.starmap(pieces, enumerate(messages))))
        head["object"] += ".chunk"
        return Stream(sse(*(head | {"choices": [piece]} for piece in mixed if piece), "[DONE]"))

    return answer


def test_every_choice_is_guarded_by_itself(serve, streamed):
    texts = ["hell is other people", "Mail desk@shop.test now", "All is well, and stays so for long"]
    reply = serve(GUARDS, model(*({"content": text} for text in texts))).completion(streamed, n=3)
    got = [(choice.message.content, choice.finish_reason) for choice in reply.choices]
    assert got == [("No.", "content_filter"), ("Mail [REDACTED] now", "stop"), (texts[2], "stop")]
    assert reply.region == "north"


def test_a_refusal_is_guarded_and_stays_a_refusal(serve, streamed):
    said = serve(GUARDS, Says("Ask desk@shop.test", refusal=True)).completion(streamed).choices[0].message
    assert (said.content, said.refusal) == (None, "Ask [REDACTED]")


def test_a_word_cannot_be_split_between_content_and_refusal(serve, streamed):
    assert serve(GUARDS, model({"content": "he", "refusal": "ll"})).ask(("openai", streamed)).text == "No."


@pytest.mark.parametrize(("text", "kept"), [("fine", True), ("desk@shop.test", False), ("hell", False)])
def test_logprobs_go_out_only_with_an_untouched_reply(serve, streamed, text, kept):
    logprobs = {"content": [{"token": text, "logprob": -1, "top_logprobs": []}]}
    choice = serve(GUARDS, model({"content": text}, logprobs=logprobs)).completion(streamed).choices[0]
    assert (choice.logprobs and choice.logprobs.content[0].token) == (text if kept else None)


@pytest.mark.parametrize(("thought", "kept"), [("Be kind.", True), ("It is desk@shop.test", False)])
def test_reasoning_goes_out_whole_or_not_at_all(serve, streamed, thought, kept):
    said = (
        serve(GUARDS, model({"reasoning_content": thought, "content": "Hi."})).completion(streamed).choices[0].message
    )
    assert (said.content, getattr(said, "reasoning_content", None)) == ("Hi.", thought if kept else None)


@pytest.mark.parametrize(("to", "sent"), [("desk@shop.test", '{"to": "[REDACTED]"}'), ("hell", None)])
def test_a_legacy_function_call_is_a_tool_call(serve, streamed, to, sent):
    proxy = serve(GUARDS, model({"function_call": {"name": "mail", "arguments": f'{{"to": "{to}"}}'}}))
    call = proxy.completion(streamed).choices[0].message.function_call
    assert (call and call.arguments) == sent


@pytest.mark.parametrize(
    "message",
    [
        {"audio": {"transcript": "hell", "data": "AAAA"}},
        {"content": {"text": "hell"}},
    ],
    ids=lambda message: next(iter(message)),
)
def test_what_cannot_be_checked_is_an_error(serve, streamed, message):
    proxy = serve(GUARDS, model(message))
    with pytest.raises(openai.APIError, match="Handrail"):
        proxy.completion(streamed)
    assert "hell" not in proxy.post(("openai", streamed)).text


@pytest.mark.parametrize(("given", "sent"), [("mail desk@shop.test", "mail [REDACTED]"), ("hell", None)])
def test_a_custom_tools_text_is_guarded_as_its_input(serve, streamed, given, sent):
    call = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "run", "input": given}}
    answer = serve(GUARDS, model({"tool_calls": [call]})).post(("openai", streamed)).text
    assert given not in answer
    assert f'"input":"{sent}"' in answer if sent else "content_filter" in answer


def test_usage_ends_a_stream_even_if_the_request_was_blocked(serve):
    proxy = serve({"words": GUARDS["words"] | {"stages": "input"}})
    for text, total in [("Hi", 10), ("hell", 0)]:
        messages = [{"role": "user", "content": text}]
        assert (
            proxy.completion(True, messages=messages, stream_options={"include_usage": True}).usage.total_tokens
            == total
        )
