"""`confirmed`: the user agreed to a call, and no other call has used that up."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence

from handrail.checks.calls import judge_each
from handrail.checks.json_values import members, shown
from handrail.checks.queries import JsonPath, query_for
from handrail.checks.tool_failures import did_nothing
from handrail.core.check import check
from handrail.core.conversation import Message
from handrail.core.errors import quote
from handrail.core.history import Calls, History, Ledger, select
from handrail.core.names import ToolName
from handrail.core.parts import ToolCall, Unread
from handrail.core.reply import Reply
from handrail.core.settings import Items, Many
from handrail.core.verdict import Verdict
from handrail.core.views import thinking_in

# A whole string in quotes that is no key.
_PHRASE = re.compile(r"""(?<=["'])[^\W\d_]++(?:[_ ][^\W\d_]++){1,2}(?=["'](?!\s*:))""")


@check(reads="tools", final=True)
def confirmed(reply: Reply, arguments: Many[JsonPath] = (), tools: Items[ToolName] = ()) -> Verdict:
    """The agent stated what a call does, and the user's next message plainly agreed.

    `arguments` are JSONPaths. Each value there has to stand in the agent's statement as a whole token, in any case, and
    a number in any usual format. With none, a tool's first call needs no stated value, and each further one an id of
    its own. If the tool's name says that it cancels, removes, refunds, books, changes or sends, the statement has to
    say so too, or only ask whether to proceed.

    "Yes" and "Please make that change" agree. A condition, a doubt, another value or an answer to another question does
    not, nor does any text but the user's. A yes lasts until the user speaks again. It covers one call of each tool for
    each value that was stated, and a call that failed may be tried again. It knows the wording of the supported
    languages, and any other is an `error`. A value goes with the id in its clause, or else with the one before.

    `tools` names the tools whose calls it is about. By default a guard judges the pending call, and a test each tool
    that was given a value at one of the paths, a lookup too.
    """
    asked: dict[int, list[ToolCall]] = {}

    def judge(call: ToolCall, messages: Sequence[Message]) -> Verdict:
        parallel = asked.setdefault(len(messages), [])
        verdict = _verdict(call, History.of(messages), arguments, parallel, pending=reply.call is not None)
        parallel.append(call)
        return verdict

    if not (tools or reply.call):
        tools = tuple({call.name: None for call in reply.tool_calls if any(_values(call, arguments))})
    return judge_each(reply, judge, tools, ())


class _Exchange:
    """What the user said last, and the agent's words that it answers."""

    def __init__(self) -> None:
        self.statement, self.answer = "", ""
        self.unread: Unread | None = None
        self._said: list[str] = []
        self._last = ""
        """Who spoke last. After a call it is the tool's turn."""

    def add(self, message: Message) -> None:
        if message.role == "user":
            if self._last != "user":
                self.statement, self.answer, self.unread = "\n".join(self._said), "", None
            self.answer = f"{self.answer}\n{message.content}".lstrip()
            self.unread = next((part for part in message.parts if isinstance(part, Unread)), self.unread)
            self._said, self._last = [], "user"
        elif message.role == "assistant":
            if message.is_reply:
                if self._last != "assistant":  # What it said on its way through the tools is no proposal.
                    self._said = []
                self._said.append(message.content[thinking_in(message.content) :])
            self._last = "tool" if message.open_calls else "assistant"


def _verdict(
    call: ToolCall, history: History, paths: Sequence[str], parallel: Sequence[ToolCall], pending: bool
) -> Verdict:
    from handrail.checks.agreement import Proposal, violation  # Its patterns take long to compile.

    exchange, values = history.summary(_Exchange), _values(call, paths)
    for path, found in zip(paths, values, strict=True):
        if not found or None in found or "" in found:
            return Verdict.of(False, f"{call.name} was called without a value at {path}")
    if not exchange.statement:
        return Verdict.of(False, f"{_described(call, values)} was not put to the user. State it, and wait for a yes")
    if exchange.unread:
        return Verdict.error(f"{quote(exchange.unread.name)} is a kind of content that Handrail cannot read")
    calls, ledger = Calls(history, call if pending else None), history.summary(Ledger)
    since = {id(each): each for each in ledger.calls[ledger.turn_start :] if _standing(each) == call.name}
    if since and pending:  # The history may hold this very call, and parallel ones that are still to be decided.
        since = {
            id(each): each for each in [*select(calls, _standing, wanted=call.name).calls][:-1] if id(each) in since
        }
    earlier = [each for each in (*since.values(), *parallel) if each.name == call.name]
    if earlier and not paths and (own := _own_codes(call, earlier, exchange.statement)):
        values = (own,)
    elif any(_overlap(values, _values(each, paths)) for each in earlier):
        return Verdict.of(False, f"{_described(call, values)} has been called since the user spoke. Ask again")
    tried = (each for each in ledger.calls[ledger.turn_start :] if each.name == call.name and did_nothing(each))
    if not paths and any(each.arguments != call.arguments for each in tried):
        return Verdict.of(False, f"{call.name} has other arguments than when it failed. Ask again")
    is_repeat = bool(ledger.group(_done_with, (call.name, paths), _spelled(values)).calls)
    if why := violation(
        _without_longer(exchange.statement, values, history), exchange.answer, Proposal(call.name, values, is_repeat)
    ):
        return Verdict.of(False, f"{why}. State {_described(call, values)}, and wait for a plain yes")
    return Verdict.of(True, f"the user agreed with {quote(exchange.answer)}")


class _Phrases:
    """The values of several words that tools have used, such as `basic_economy`, by each of their words."""

    def __init__(self) -> None:
        self.by_word: dict[str, set[str]] = {}

    def add(self, message: Message) -> None:
        texts = [message.content] if message.role in ("tool", "system") else []
        texts += [f"{call.arguments} {call.result}" for call in message.tool_calls]
        for phrase in {each.lower().replace("_", " ") for text in texts for each in _PHRASE.findall(text)}:
            for word in phrase.split():
                self.by_word.setdefault(word, set()).add(phrase)


def _without_longer(statement: str, values: "Values", history: History) -> str:
    """Where "basic economy" is a value, it does not state `economy`."""
    given = {each.lower().replace("_", " ") for found in values for each in found if isinstance(each, str)}
    for value in (each for each in given if each.replace(" ", "").isalpha()):
        for phrase in history.summary(_Phrases).by_word.get(value.split()[0], set()) - given:
            if f" {value} " in f" {phrase} ":
                statement = re.sub(r"[\W_]+".join(phrase.split()), "that", statement, flags=re.IGNORECASE)
    return statement


Values = tuple[tuple[object, ...], ...]
"""Those at each path."""


def _values(call: ToolCall, paths: Sequence[str]) -> Values:
    found = (query_for(path, "jsonpath")(dict(call.arguments)) for path in paths)
    return tuple(tuple(_leaves([value for _, value in each])) for each in found)


def _described(call: ToolCall, values: Values) -> str:
    return call.name + (f" with {shown([each for found in values for each in found])}" if values else "")


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, Mapping | list | tuple):
        for each in members(value):
            yield from _leaves(each)
    else:
        yield value


def _spelled(values: Values) -> tuple[frozenset[object], ...]:
    """Alike for all the values that one token states, so that a new spelling is no new call."""
    from handrail.checks.stated_values import read_value

    return tuple(frozenset(map(read_value, each)) for each in values)


def _overlap(values: Values, others: Values) -> bool:
    """Another amount for the same id is no other call."""
    pairs = list(zip(_spelled(values), _spelled(others), strict=True))
    named = [pair for pair in pairs if any(isinstance(value, str) for value in pair[0])]
    return all(each & other for each, other in named or pairs)


def _own_codes(call: ToolCall, earlier: Sequence[ToolCall], statement: str) -> tuple[object, ...]:
    """Its arguments that are stated ids, if no earlier call had any of them."""
    from handrail.checks.agreement import stated_codes
    from handrail.checks.stated_values import read_value

    stated = stated_codes(statement)
    own = tuple(each for each in call.arguments.values() if isinstance(each, str) and read_value(each) in stated)
    used = {read_value(each) for other in earlier for each in other.arguments.values()}
    return own if used.isdisjoint(map(read_value, own)) else ()


def _standing(call: ToolCall) -> str | None:
    """The tool of a call that has not failed. One with no result yet may still succeed."""
    return None if did_nothing(call) else call.name


def _done_with(call: ToolCall, tool: str, paths: Sequence[str]) -> Hashable:
    return call.result is not None and _standing(call) == tool and _spelled(_values(call, paths))
