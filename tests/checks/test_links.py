import pytest
from hypothesis import given
from stream_cuts import assert_cuts_change_nothing, found, settled, texts, thorough

from handrail import InputError, checks

LINKS = checks.allowed_links(["docs.shop.test", "*.shop.example", "127.0.0.1:4321", "https://shop.com"])


@pytest.mark.parametrize(
    "text",
    [
        "See https://docs.shop.test/a_(b)?next=https://other.test, or (HTTP://Docs.Shop.Test.).",
        "[https://docs.shop.test](https://docs.shop.test/a 'title') **https://a.shop.example** <http://127.0.0.1:4321>",
        '{"url": "https://docs.shop.test"} shop.com/returns and www.shop.example。',
        "Edit setup.py, then call app.config.load()",
        "Node.js/React, ASP.NET, README.md, logger.info, self.net, java.io.File, app.test.js, .env.example, e.g. 3.14",
        "Mail desk@other.com or first.de@other.org, [mail](mailto:a@other.com), [top](#top), [page](/help/a.html)",
        "JavaScript: a language. **JavaScript:** yes. The data: none. The file: a.txt. Use https:// here. // note",
    ],
)
def test_allowed_links_and_what_only_looks_like_a_link_pass(text):
    assert found(LINKS, text) == []


@pytest.mark.parametrize(
    "link",
    [
        "https://other.test/a?b=c",
        "https://docs.shop.test.other.test/",
        "https://docs.shop.test:8443",
        "https://docs.shop.test@other.test",
        "https://docs.shop.test(a)@other.test",
        "https://other.test\\@docs.shop.test",
        "https://other.test#@docs.shop.test",
        "https://dоcs.shop.test",
        "http://shop.com",
        "https:other.test",
        "http://[::1]:4321/",
        "http://\ud800",
        "//other.test/a",
        "www.other.test",
        "other.com",
        "my-shop.co.uk:81/a",
        "bit.ly/abc",
        "ftp://docs.shop.test",
        "javascript:alert(1)",
        "file:///notes.txt",
        "data:text/html;base64,AAAA",
    ],
)
@pytest.mark.parametrize("around", ["Go to {}.", "[docs.shop.test]({})", "<a href='{}'>a</a>", "请看{}。", "_{}_"])
def test_any_other_link_is_found(link, around):
    assert found(LINKS, around.format(link)) == [link]


@pytest.mark.parametrize(
    "text",
    [
        "[a](https://docs.shop.test。other.test)",
        "[a](<https://docs.shop.test @other.test>)",
        "[a](https://docs.shop.test\\@other.test)",
        "[a]( &#106;avascript:go )",
        "[a](https://docs.shop.test),https://other.test",
        '<img src="https://docs.shop.test\n.other.test">',
        '<a href = " java\tscript:go">',
        "https://docs.shop.test)@other.test",
    ],
)
def test_markup_is_read_as_its_renderer_reads_it(text):
    assert LINKS.evaluate(text).outcome == "fail"


def test_the_reason_names_hosts_but_not_what_a_link_carries():
    reason = LINKS.evaluate("https://me:fake@other.test/a?stolen=1 file:///a").reason
    assert reason == '2 links not allowed: "other.test", one that has the scheme "file", not http or https'


def test_an_entry_with_a_path_is_refused():
    with pytest.raises(InputError, match="hosts should be a host"):
        checks.allowed_links("https://docs.shop.test/help")


@pytest.mark.parametrize(("text", "released"), [("See https://docs", "See "), ('<a href="a b ', "<a ")])
def test_a_stream_waits_only_for_an_unfinished_link(text, released):
    assert text[: settled(LINKS, text)] == released


@thorough
@given(
    texts(
        *(
            "https://",
            "docs.shop.test",
            "other.com",
            "www.",
            "//",
            "](",
            "](<",
            ")",
            "(",
            "<",
            ">",
            "href",
            "=",
            "src=",
        ),
        *('"', "'", "@", "javascript:", "data:", ",", "/", "[", "]", "\\", "_", "x:"),
    )
)
def test_a_settled_prefix_can_be_checked_alone(text):
    assert_cuts_change_nothing(LINKS, text)


def test_a_name_that_starts_like_code_is_a_link_once_it_has_a_path():
    check = checks.allowed_links(["shop.test"])
    assert [check.evaluate(text).outcome for text in ("this.evil.com/pay", "self.config.org")] == ["fail", "pass"]
