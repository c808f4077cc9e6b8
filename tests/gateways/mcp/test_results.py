import json
from base64 import b64encode

import pytest

from handrail.gateways.mcp.guards import Guards
from handrail.policy.decision import Blocked
from handrail.policy.engine import Engine
from handrail.policy.loader import build_policy

MAIL = "kim@shop.test"
PICTURE = {"type": "image", "mimeType": "image/png", "data": b64encode(b"\x89PNG").decode()}


def text(words):
    return {"type": "text", "text": words}


def repeated(data):
    return {"content": [text(json.dumps(data))], "structuredContent": data}


async def delivered(response, check="no_pii", on_fail="redact"):
    guard = {"check": check, "stages": ["tool_result"], "on_fail": on_fail}
    return await Guards(Engine(build_policy({"guards": {"guard": guard}}))).clear_result(response, None, None)


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: {"result": {"content": [text("a"), PICTURE, text(""), text(f"to {x}")], "isError": True}},
        lambda x: {"result": {"content": [{"type": "resource", "resource": {"uri": "note://a", "text": x}}]}},
        lambda x: {"result": {"content": [{"type": "resource", "resource": {"blob": b64encode(x.encode()).decode()}}]}},
        lambda x: {"result": {"content": [{"type": "resource_link", "uri": "note://a", "description": x}]}},
        lambda x: {"result": {"content": [text("a")], "structuredContent": {x: [1, f"line\n{x}"], "type": x}}},
        lambda x: {"result": {"content": [text(json.dumps({"to": x}))], "structuredContent": {"to": x}}},
        lambda x: {"result": repeated({"name": "a", "data": b64encode(x.encode()).decode()})},
        lambda x: {"result": {"content": [], "_meta": {"shop/owner": x}, "new": [x]}},
        lambda x: {"error": {"code": 7, "message": f"no {x}", "data": {"to": x}}},
    ],
)
async def test_a_redaction_is_made_in_place_wherever_the_text_stands(shape):
    assert await delivered(shape(MAIL)) == shape("[REDACTED]")


async def test_a_secret_that_is_known_by_its_label_in_one_place_is_masked_in_all():
    result = {"content": [text("it is hunter2")], "structuredContent": {"password": "hunter2", "old": ["hunter2"]}}
    cleared = await delivered({"result": result}, "no_secrets")
    assert cleared == json.loads(json.dumps({"result": result}).replace("hunter2", "[REDACTED]"))


async def test_a_masked_number_becomes_a_string():
    def shape(card):
        return {"result": {"content": [text("paid")], "structuredContent": {"card": card, "all": [card, 7, 'a"b']}}}

    assert await delivered(shape(4111111111111111)) == shape("[REDACTED]")


async def test_masks_that_do_not_fit_the_structure_leave_all_of_the_text():
    result = {"content": [text("owed")], "structuredContent": {MAIL: 1, "lee@shop.test": 2}}
    cleared, words = (await delivered({"result": result}))["result"], 'owed\n{"[REDACTED]": 1, "[REDACTED]": 2}'
    assert (cleared["content"], cleared["isError"]) == ([text(words)], False)
    assert cleared["structuredContent"] == {"result": words}


async def test_structured_content_that_is_null_stays_null():
    response = {"result": {"content": [text("one two"), text("three")], "structuredContent": None}}
    cut = (await delivered(response, {"max_words": 2}, "truncate"))["result"]
    assert (cut["content"], cut["structuredContent"], cut["isError"]) == ([text("one two")], None, False)


async def test_what_is_cut_off_or_replaced_survives_nowhere():
    words = "one two three four"
    response = {"result": {"content": [text(words), PICTURE], "structuredContent": {"content": words}}}
    cut = (await delivered(response, {"max_words": 2}, "truncate"))["result"]
    assert cut["structuredContent"]["content"] == cut["content"][0]["text"]
    assert ("one" in json.dumps(cut), "three" in json.dumps(cut)) == (True, False)
    replaced = (await delivered(response, {"max_words": 2}, "replace"))["result"]
    assert (replaced["content"], "structuredContent" in replaced) == ([text("The tool's result was withheld.")], False)


async def test_a_result_that_repeats_its_json_is_still_json_to_a_check():
    response = {"result": {"content": [text('{"a": 1}')], "structuredContent": {"a": 1}, "resultType": "complete"}}
    assert await delivered(response, "is_json", "block") == response


async def test_a_number_that_is_also_base64_is_no_picture():
    cleared = await delivered({"result": {"_meta": {"data": "4111111111111111"}}})
    assert cleared == {"result": {"_meta": {"data": "[REDACTED]"}}}


async def test_images_and_audio_are_named_as_not_examined():
    sound, picture = PICTURE | {"type": "audio", "mimeType": "audio/wav"}, {"result": {"content": [PICTURE]}}
    assert await delivered(picture) == picture
    with pytest.raises(Blocked) as blocked:
        await delivered({"result": {"content": [text(MAIL), PICTURE, PICTURE, sound]}}, on_fail="block")
    assert blocked.value.decision.verdicts[0].reason.endswith("(not examined: 2 images, 1 audio clip)")


async def test_a_list_with_a_block_for_each_item_stays_a_list():
    mails = ["kim@shop.test", "lee@shop.test"]
    cleared = await delivered({"result": {"content": list(map(text, mails)), "structuredContent": {"result": mails}}})
    assert cleared["result"]["structuredContent"] == {"result": ["[REDACTED]"] * 2}
    assert cleared["result"]["content"] == [text("[REDACTED]")] * 2


async def test_a_value_that_is_split_over_blocks_is_found():
    cleared = await delivered({"result": {"content": [text("to kim@sh"), text("op.test now")]}})
    assert cleared["result"]["content"] == [text("to [REDACTED]"), text(" now")]
    cleared = await delivered({"result": {"content": list(map(text, ["4111", "1111", "1111", "1111"]))}})
    assert cleared["result"]["content"] == [text("[REDACTED]")]


async def test_equal_blocks_each_count_towards_a_limit():
    cut = await delivered({"result": {"content": [text("one two")] * 50}}, {"max_words": 3}, "truncate")
    assert cut["result"]["content"] == [text("one two\none")]


async def test_json_with_escapes_that_a_result_repeats_is_one_text():
    def shape(address):
        data = {"note": f"café\n{address}"}
        return {"result": {"content": [text(json.dumps(data))], "structuredContent": data}}

    assert await delivered(shape(MAIL), "is_json", "block") == shape(MAIL)
    assert await delivered(shape(MAIL)) == shape("[REDACTED]")
