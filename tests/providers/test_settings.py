import json

import pytest
from pydantic import ValidationError

from handrail.core.settings import first_problem
from handrail.providers.credentials import masked
from handrail.providers.settings import ModelSettings


def with_secrets(word, **settings):
    return ModelSettings(
        base_url=f"https://me:{word}%2Fpass@models.test/v1?api-version=2&key={word}-query",
        model="m",
        api_key=f"{word}-key",
        headers={"Authorization": f"Bearer {word}-bearer", "Cookie": f"lang=en; sid={word}-cookie", "X-Team": "blue"},
        parameters={"max_completion_tokens": "64", "extra": {"access_token": f"{word}-body"}},
        **settings,
    )


def test_credentials_are_found_wherever_they_stand():
    found = set(with_secrets("fake").credentials())
    assert found >= {f"fake{end}" for end in ("-key", "-bearer", "-cookie", "-query", "-body", "/pass", "%2Fpass")}
    assert not found & {"blue", "en", "2", "64", "me"}


def test_no_credential_is_in_the_identity_or_the_repr():
    assert "fake" not in json.dumps(with_secrets("fake").identity()) + repr(with_secrets("fake"))


def test_only_what_decides_replies_changes_the_identity():
    identity = with_secrets("fake").identity()
    assert identity == with_secrets("other", timeout=1, retries=0).identity()
    assert identity != with_secrets("fake", temperature=0).identity()


def test_the_key_of_an_azure_function_is_a_credential_and_a_short_code_is_none():
    settings = ModelSettings(base_url=f"https://models.test/v1?code={'k' * 54}==&code=US", model="m")
    assert set(settings.credentials()) == {"k" * 54 + "=="}
    assert settings.identity()["base_url"] == "https://models.test/v1?code=US"


def test_a_placeholder_key_is_masked_only_as_a_word():
    assert masked("expired key x", ["x"]) == "expired key [redacted]"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        *(
            ({"base_url": url}, "base_url should be a URL")
            for url in ("localhost:80/v1", "ftp://a.test", "http://", "http://a.test:port", "http://[::1", "http://a b")
        ),
        ({"api_key": "fake\nkey"}, "api_key has a line break"),
        ({"headers": {"Key: fake": "a"}}, "headers has a key that is no header name"),
        ({"parameters": {"stream": True}}, 'parameters cannot set "stream"'),
        ({"timeout": 0}, "timeout should be greater than 0"),
    ],
)
def test_wrong_settings_are_refused_at_load(settings, complaint):
    with pytest.raises(ValidationError) as caught:
        ModelSettings(**{"base_url": "http://models.test", "model": "m", **settings})
    message = str(first_problem(caught.value, settings))
    assert message.startswith(complaint)
    assert "fake" not in message
