import json
from collections.abc import Iterable
from functools import reduce
from operator import getitem
from typing import Literal, Required

import pytest
from markers import NEW_FIELD, NEW_TYPE, minimal, positions, unknown_positions
from pydantic import BaseModel, Field, TypeAdapter
from typing_extensions import TypedDict


class Text(TypedDict, total=False):
    type: Required[Literal["text"]]
    text: Required[str]
    size: int


class Group(TypedDict, total=False):
    type: Required[Literal["group"]]
    first: Required["Group | Text"]


class Letter(BaseModel):
    sender: str = Field(alias="from")
    body: str | Iterable[Text] | None = None
    extra: dict[str, object] = {}
    anything: object = None


def test_each_string_of_a_type_gets_the_marker_once():
    assert [each.path for each in positions(Letter, "M")] == [
        ("from",),
        ("body",),
        ("body", 0, "text"),
        *[("extra", "x"), ("extra", "x", 0, "id"), ("extra", "M")],
        *[("anything",), ("anything", "x"), ("anything", "x", 0, "id"), ("anything", "M")],
    ]
    in_a_list = positions(Letter, "M")[2]
    assert (in_a_list.field, in_a_list.value) == ("Text.text", {"from": "x", "body": [{"type": "text", "text": "M"}]})


def test_a_type_that_holds_itself_is_entered_twice():
    assert [each.path for each in positions(Group, "M")] == [("first", "first", "text"), ("first", "text")]
    assert minimal(Group) == {"type": "group", "first": {"type": "text", "text": "x"}}


def test_what_nobody_knows_is_a_new_value_field_or_type():
    known = {"type": "text", "text": "x"}
    assert [each.value for each in unknown_positions(Text, "M")] == [
        known | {"type": "M"},
        known | {NEW_FIELD: "M"},
        known | {NEW_FIELD: [{"id": "M"}]},
        {"type": NEW_TYPE, "text": "M"},
    ]


@pytest.mark.parametrize("annotation", [Letter, Group, list[Letter | Group], dict[str, tuple[int, Text]]])
def test_each_instance_is_valid_and_has_the_marker_at_its_path(annotation):
    found = positions(annotation, "MARK")
    assert found
    for each in found:
        TypeAdapter(annotation).validate_python(each.value)
        assert json.dumps(each.value).count("MARK") == 1
        assert "MARK" in (each.path[-1], reduce(getitem, each.path, each.value))
