import pytest
from pydantic import TypeAdapter, ValidationError

from handrail.core.errors import Problem
from handrail.core.hosts import BadUrl, HostRule, Origin, parse_origin


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("HTTPS://Docs.Shop.Test/a", Origin("https", "docs.shop.test", 443)),
        ("http://docs.shop.test@other.test:81", Origin("http", "other.test", 81)),
        ("http://other.test\\@docs.shop.test", Origin("http", "other.test", 80)),
        ("http:other.test", Origin("http", "other.test", 80)),
        ("http://0x7f.1:0", Origin("http", "127.0.0.1", 0)),
        ("http://bücher.test", Origin("http", "xn--bcher-kva.test", 80)),
    ],
)
def test_a_url_is_read_as_a_browser_reads_it(url, origin):
    assert parse_origin(url) == origin


@pytest.mark.parametrize(
    ("url", "why"),
    [("file:///a", '"file"'), ("ws://a.test", '"ws"'), ("a.test/b", "absolute"), ("http://\ud800", "valid")],
)
def test_what_leads_to_no_web_host_says_why(url, why):
    with pytest.raises(BadUrl, match=why):
        parse_origin(url)


@pytest.mark.parametrize(
    ("entry", "url", "matches"),
    [
        ("test.shop.example", "http://test.shop.example/a", True),
        ("Test.Shop.Example.", "https://test.shop.example:443", True),
        ("test.shop.example", "https://test.shop.example./", True),
        ("test.shop.example", "https://test.shop.example.other.example/", False),
        ("test.shop.example", "https://a.test.shop.example/", False),
        ("test.shop.example", "https://test.shop.example:8443/", False),
        ("test.shop.example", "http://test.shop.example:443/", False),
        ("shop.test:80", "http://shop.test", True),
        ("shop.test:80", "https://shop.test", False),
        ("127.0.0.1:4321", "http://2130706433:4321", True),
        ("127.0.0.1:4321", "http://[::ffff:127.0.0.1]:4321", True),
        ("[0::1]:4321", "http://[::1]:4321", True),
        ("*.shop.test", "https://a.b.shop.test", True),
        ("*.shop.test", "https://shop.test", False),
        ("*.shop.test", "https://workshop.test", False),
        ("https://docs.shop.test/", "https://docs.shop.test/a", True),
        ("https://docs.shop.test", "http://docs.shop.test/a", False),
        ("bücher.test", "https://xn--bcher-kva.test", True),
    ],
)
def test_an_entry_matches_its_exact_host_and_port(entry, url, matches):
    assert HostRule.parse(entry).matches(parse_origin(url)) is matches


@pytest.mark.parametrize(
    "entry",
    ["", "*", ".a.test", "a.*.test", "*.10.0.0.1", "a.test/docs", "ftp://a.test", "me@a.test", "a.test:70000", "a, b"],
)
def test_an_entry_that_would_not_mean_what_it_says_is_refused(entry):
    with pytest.raises(Problem, match="should be a host"):
        HostRule.parse(entry)


def test_as_a_field_it_is_text_in_files_and_schemas():
    field = TypeAdapter(HostRule)
    rule = field.validate_python("*.shop.test:81")
    assert field.validate_python(rule) == rule
    assert field.dump_python(rule) == "*.shop.test:81"
    assert field.json_schema() == {"type": "string"}
    with pytest.raises(ValidationError):
        field.validate_python(["shop.test"])
