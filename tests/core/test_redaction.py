import pytest
from hypothesis import given
from hypothesis import strategies as st
from stream_cuts import texts, thorough

from handrail import Span
from handrail.core.findings import Finding
from handrail.core.masker import Masked, Masker
from handrail.core.redaction import mask, redact
from handrail.core.secrets import MASK, find_secrets

FAKE = "Fake0" * 8
HEADER, FOOTER = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("password=hunter2 ok", "password=# ok"),
        ("Authorization: Bearer abc.def", "Authorization: #"),
        ("curl -H 'Authorization: Basic ZmFrZTpmYWtl' x", "curl -H 'Authorization: #' x"),
        ('{"Authorization": "Bearer abc", "a": 1}', '{"Authorization": "#", "a": 1}'),
        ('{"api_key": "two \\" words", "max_tokens": 100}', '{"api_key": "#", "max_tokens": 100}'),
        ('"{\\"password\\": \\"fake\\"}"', '"{\\"password\\": \\"#\\"}"'),
        ('{"note": "token=fake\\nnext"}', '{"note": "token=#\\nnext"}'),
        ("env['DB_PASSWORD'] = 'open sesame'", "env['DB_PASSWORD'] = '#'"),
        ('password="never closed\nnext', 'password="#\nnext'),
        ("db:\n  password: swordfish\n  client_secret: fake\n", "db:\n  password: #\n  client_secret: #\n"),
        ("/a?access_token=fake&page=2", "/a?access_token=#&page=2"),
        (f"/a?key={FAKE}&b=1 /b?key=colour", "/a?key=#&b=1 /b?key=colour"),
        ("Server=db;Pwd=a&b!;User=me", "Server=db;Pwd=#;User=me"),
        ("**Password:** hunter2.", "**Password:** #."),
        ("My password is hunter2, and the API key: fake123", "My password is #, and the API key: #"),
        ("The secret: password = hunter2", "The secret: password = #"),
        ("🙂\ud800 password=pä字s。好", "🙂\ud800 password=#。好"),
        ("postgres://me:f@ke@db.test/a redis://:fake@db.test", "postgres://me:#@db.test/a redis://:#@db.test"),
        ("Send Bearer fake123.fake.", "Send Bearer #."),
        ("sk-" + "fake123 key_" + "fake123 token-" + "fake123", "# # #"),
        ("eyJ" + f"{FAKE}.eyJ{FAKE}.{FAKE} ok", "# ok"),
        (f"Here:\n{HEADER}\nDEK-Info: a\n\n{FAKE}\n{FOOTER}\nok", "Here:\n#\nok"),
        (f"Cut short: {HEADER}\n{FAKE}", "Cut short: #"),
    ],
)
def test_a_secret_is_masked_and_its_surroundings_are_kept(text, expected):
    assert redact(text) == expected.replace("#", MASK)


@pytest.mark.parametrize(
    "key",
    [
        *(start + FAKE for start in ["sk-proj-", "sk-ant-api03-", "ghp_", "github_pat_", "glpat-", "xoxb-", "AIza"]),
        *(start + FAKE for start in ["sk_live_", "hf_", "npm_", "gsk_", "pypi-AgE", f"SG.{FAKE}."]),
        "AKIA" + "FAKE" * 4,
    ],
)
def test_a_providers_key_is_found_without_a_name(key):
    assert redact(f'Use ({key}) or "a\\n{key}".') == f'Use ({MASK}) or "a\\n{MASK}".'


@pytest.mark.parametrize(
    "text",
    [
        "a token-based approach, token-classification, sk-learn, key_name, key_sha256, key_column1, task-12345678",
        "Your password: it should be long. The password is stored safely. Password: 8 characters or more.",
        "Here is the secret: practice",
        "The token is 64-bit and the password is SHA256-hashed. The bearer of news uses Bearer authentication.",
        "Authorization: basic rules apply.",
        'max_tokens: 100, "total_tokens": 1500, token_count=3000, "token": null, "secret": {"a": 1}, "password": ""',
        'password = input("Password: ")\ntoken=get_token()\napi_key=os.environ["KEY"]\nif password == other:',
        'api_key: ${MODEL_KEY}\npassword=$PASSWORD\ntoken="<your token>"\npassword: ****\nAuthorization: Bearer <t>',
        "password: str\n",
        "http://shop.test:8080/a@b http://shop.test:8080?to=a@b.test db://me:${PASSWORD}@db.test",
    ],
)
def test_prose_code_and_placeholders_are_left_alone(text):
    assert redact(text) == text


def test_every_occurrence_of_every_named_value_is_masked():
    assert redact("plum, kiwi, plum", ["kiwi", "plum", ""]) == f"{MASK}, {MASK}, {MASK}"
    assert redact("a plum", "plum") == f"a {MASK}"


def test_a_secret_that_a_mask_lays_bare_is_masked_too():
    assert redact("plumsk-" + FAKE, ["plum"]) == MASK * 2


@pytest.mark.slow
@thorough
@given(
    texts(
        *("password=", "token: ", "Bearer ", '"', "'", "\\", "://a:", "@", "sk-", "ab12cd", "RED", "]x", "[", ")"),
        *(MASK, HEADER, FOOTER, "authorization:", "&pwd="),
    )
)
def test_redacted_text_has_no_secret_left(text):
    assert find_secrets(redact(text, ["RED", "]x"]), ["RED", "]x"]) == []


def test_overlapping_spans_share_a_mask():
    assert mask("0123456789", [Span(7, 8), Span(1, 4), Span(3, 5), Span(8, 9), Span(6, 6)]) == f"0{MASK}56{MASK * 2}9"


LETTERS = "abcdefghijkl"
EDGES = st.integers(0, len(LETTERS))


@thorough
@given(st.sets(EDGES, min_size=2, max_size=2), st.sets(EDGES, max_size=6))
def test_a_moved_span_holds_what_is_left_of_it_and_the_masks_it_overlaps(ends, edges):
    span, edges = Span(*sorted(ends)), sorted(edges)
    edits = [(start, end, MASK) for start, end in zip(edges[::2], edges[1::2], strict=False)]
    masked = Masked(LETTERS, edits)
    moved, hidden = masked.moved(span), {at for start, end, _ in edits for at in range(start, end)}
    inside = masked.text[moved.start : moved.end]
    assert inside.replace(MASK, "") == "".join(LETTERS[at] for at in range(span.start, span.end) if at not in hidden)
    assert (inside.startswith(MASK), inside.endswith(MASK)) == (span.start in hidden, span.end - 1 in hidden)


def test_text_of_a_librarys_own_class_is_masked_in_a_record():
    class Text(str):
        pass

    assert Masker([Finding("hunter2-9f3")]).record({"said": [Text("hunter2-9f3")]}) == {"said": ["[REDACTED]"]}
