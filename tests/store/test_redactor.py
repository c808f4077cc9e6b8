from handrail.core.conversation import Message
from handrail.core.parts import ToolCall
from handrail.core.trial import Transcript, Trial
from handrail.store.redactor import Redactor


def test_a_known_secret_is_masked_where_a_call_has_it_as_a_number():
    said = Message("assistant", tool_calls=(ToolCall("pay", {"account": 48291733, "amount": 120}),))
    [kept] = Redactor(b"key").trial(Trial("a", 1, (), Transcript((said,))), ["48291733"]).transcript.messages
    assert kept.tool_calls[0].arguments == {"account": "[REDACTED]", "amount": 120}
