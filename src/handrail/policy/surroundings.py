"""What a guard is shown beside a text or a call: the history, the context and the caller."""

from collections.abc import Iterable
from typing import TypedDict

from handrail.core.caller import CallerLike, asker, given_caller, id_of
from handrail.core.conversation import Ending, Message, MessageLike, Stage
from handrail.core.history import Calls, History
from handrail.core.parts import ToolCall, ToolResult
from handrail.core.passages import NOT_GIVEN, ContextLike, read_context
from handrail.core.receipt import Action
from handrail.core.records import copy_with
from handrail.core.reply import NO_HISTORY, Reply
from handrail.policy.approval import conversation_keys
from handrail.policy.conversation import Conversation, current
from handrail.policy.decision import Decision
from handrail.providers.messages import read_messages

_ROLES = {"input": "user", "tool_result": "tool"}
ALONE = Reply(tool_calls=NO_HISTORY, messages=NO_HISTORY)


class Surroundings(TypedDict, total=False):
    messages: Iterable[MessageLike] | None
    context: ContextLike | None
    caller: CallerLike | None
    tool: str | None
    """Whose result the text is. Without it, the guards of every tool apply."""
    call_id: str
    """Which call in `messages` is being decided, where several are alike."""
    cwd: str | None
    """What the call's paths are relative to. By default, the workspace."""


def is_alone(around: Surroundings) -> bool:
    """There is nothing to show beside a text, and so nothing that could be unreadable."""
    return not around and current.get() is None and asker.get().caller is None


def conversation_of(around: Surroundings) -> Conversation | None:
    """One person's yes, and what the tools said about them, vouch for nobody else."""
    if (conversation := current.get()) is None:
        return None
    own, given = asker.get().caller, around.get("caller")
    return conversation if own is None or given is None or id_of(own) == id_of(given_caller(given)) else None


def reply_for(text: str, stage: Stage, around: Surroundings, call: ToolCall | None = None) -> Reply:
    messages, context, given = around.get("messages"), around.get("context"), around.get("caller")
    own = asker.get().caller
    caller = own if given is None or given is own else given_caller(given)
    if conversation := conversation_of(around):
        messages = conversation.history if messages is None else messages
        context = conversation.context if context is None else context
    passages = NOT_GIVEN if context is None else read_context(context, NOT_GIVEN)
    message = Message(_ROLES[stage], text) if stage in _ROLES else None
    reply = copy_with(ALONE, text=text, context=passages, vars={}, message=message, call=call)
    if caller:
        reply = copy_with(reply, caller=caller)
    if messages is None:
        return reply
    history = History.of(read_messages(messages))
    return copy_with(reply, tool_calls=Calls(history, call), messages=history)


def after_own_tools(reply: Reply, said: Message) -> Reply:
    """The tools that a provider ran while it made a reply are history to that reply's text."""
    if reply.messages is NO_HISTORY or not (results := [each for each in said.parts if isinstance(each, ToolResult)]):
        return reply
    waiting = said.open_calls
    made = (call for call in said.tool_calls if call not in waiting)
    history = History([*reply.messages, Message("assistant", parts=(*made, *results), ending=Ending.COMPLETE)])
    return copy_with(reply, tool_calls=Calls(history), messages=history)


def for_asker(decision: Decision, reply: Reply) -> Decision:
    if decision.action is Action.ASK:
        said = () if reply.messages is NO_HISTORY else reply.messages
        return copy_with(decision, caller=reply.caller, conversation=conversation_keys(said))
    return decision if reply.caller is None else copy_with(decision, caller=reply.caller)
