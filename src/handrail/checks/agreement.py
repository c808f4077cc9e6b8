"""Recognising a plain yes by its wording, which is in each language's folder.

No list holds every way to hedge. So the sentence that agrees may have only words that are known to be harmless and
those of the agent's own statement, and any other sentence has to be a known kind of remark.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property, lru_cache

from handrail.checks import languages
from handrail.checks.json_values import shown
from handrail.checks.stated_values import TOKEN, Tokens, Value, is_code, read_value
from handrail.core.conversation import Message
from handrail.core.errors import quote
from handrail.core.names import short_name
from handrail.core.reply import Reply, Unchecked
from handrail.core.text import as_text
from handrail.core.views import View, is_plain, untypeset

TOPIC = "agreement"
_JUDGE = "judge: The user agreed to each action before it was taken."
_ACTIONS = ("cancel", "remove", "refund", "book", "change", "send")

_SENTENCE = re.compile(r"(?>[^.!?。！？\n:]++|:\s*+|\.(?=\S)(?!\.))++[.!?。！？]*+")
_CLAUSE_END = re.compile(r"[;,](?!\d)|[、，；(]")
_STRUCK_OUT = re.compile(r"~~[^~\n]++~~")
_NUMBERED = re.compile(r"^([0-9])[.)][ \t]", re.MULTILINE)
# Chinese and Japanese have no spaces, and Korean joins endings to its words.
_WORD = re.compile(rf"{TOKEN.pattern}|[\u30a1-\u30fc]++|[\uac00-\ud7a3]++|[^\x00-\u25ff\u3000-\u303f\ufe00-\uffef]")
_LONGEST_ANSWER = 2000
_STEM, _KOREAN_STEM = 5, 2


@dataclass(frozen=True, slots=True)
class Proposal:
    """The call that needs a yes."""

    tool: str
    values: Sequence[Sequence[object]]
    """Those at each path."""
    is_repeat: bool
    """An equal call has succeeded, so the agent's words may be only its report."""


def violation(statement: str, answer: str, proposal: Proposal) -> str | None:
    """Why the answer is no plain yes to this call, if it is not. An unsupported language ends the check."""
    if len(answer) > _LONGEST_ANSWER:
        return "the user's answer is too long to be a plain yes"
    statement, answer = _plain(statement), _plain(answer)
    own = _language_of(statement)
    first = _Reading(statement, answer, proposal, own, own)
    if (why := first.violation()) is None:
        return None
    codes = languages.readable(Reply(answer, messages=[Message("user", statement)]), TOPIC, _JUDGE)
    if first.agreeing:
        return why
    # A word or two do not tell their language.
    others = dict.fromkeys((*codes, *(() if languages.detect(answer) else languages.supported(TOPIC))))
    readings = (_Reading(statement, answer, proposal, own, code) for code in others if code != own)
    return next((each for each in readings if each.agreeing), first).violation()


@lru_cache(maxsize=64)
def _language_of(statement: str) -> str:
    if told := languages.detect(statement):
        if (error := languages.unsupported([told], TOPIC, _JUDGE)) is not None:
            raise Unchecked(error)
        return told
    unknown = {}
    for code in languages.supported(TOPIC):
        unknown[code] = sum(word.isalpha() for word in _words(code, _without(code, statement, "asks")))
        if not unknown[code]:
            return code
    if min(unknown.values()) >= sum(map(str.isalpha, _WORD.findall(statement))):
        languages.readable(Reply(statement), TOPIC, _JUDGE)
    return min(unknown, key=unknown.__getitem__)


def stated_codes(statement: str) -> set[Value]:
    return Tokens(_plain(statement)).codes


def _plain(text: str) -> str:
    text = _STRUCK_OUT.sub(" ", text).replace("’", "'")
    return text if is_plain(text) else untypeset(View(text), code_and_links=False).text


def _find(code: str, key: str, text: str) -> re.Match[str] | None:
    return languages.pattern(TOPIC, code, key).search(text)


def _without(code: str, text: str, key: str) -> str:
    return languages.pattern(TOPIC, code, key).sub(" ", text)


@cache
def _listed(code: str, key: str) -> frozenset[str]:
    return frozenset(languages.words(TOPIC, code)[key].split())


def _words(code: str, text: str) -> list[str]:
    """Those that say anything beyond agreeing."""
    filler = _listed(code, "filler")
    return [word for word in _WORD.findall(_without(code, text, "known")) if word.lower() not in filler]


def _is_question(code: str, sentence: str) -> bool:
    return "?" in sentence or "？" in sentence or _find(code, "question", sentence) is not None


def _stem(word: str) -> str:
    if "\uac00" <= word[0] <= "\ud7a3":
        return word[:_KOREAN_STEM]
    return word.lower()[:_STEM].removesuffix("s") if word.isalpha() else word.lower()


@lru_cache(maxsize=1024)
def _named_by(tool: str) -> tuple[str | None, Sequence[str]]:
    """The first action in a tool's name, and the stems of its words."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", short_name(tool)) or [tool]
    action = next((action for word in words for action in _ACTIONS if _find("en", action, word)), None)
    return action, tuple(map(_stem, words))


@dataclass(frozen=True, slots=True)
class _Sentence:
    """One of the user's."""

    text: str
    words: Sequence[str]
    """Those that are neither known nor one of the call's values."""
    is_question: bool
    is_order: bool
    more: str
    """A reason or a further request that it goes on with, whose words are left out."""


def _owners(clauses: Sequence[Tokens]) -> Iterator[set[Value]]:
    """The ids that each clause is about: its own, or else those that head it in a list."""
    heads, has_details = set[Value](), False
    for clause in clauses:
        if clause.codes:
            heads, has_details = clause.codes if has_details else heads | clause.codes, False
        has_details = has_details or bool(clause.numbers) or (bool(heads) and not clause.codes)
        yield clause.codes or heads


class _Reading:
    """A statement in the language `own`, and an answer as it reads in the language `code`."""

    def __init__(self, statement: str, answer: str, proposal: Proposal, own: str, code: str) -> None:
        self._answer, self._proposal, self._own, self._code = answer, proposal, own, code
        self._action, self._tool_words = _named_by(proposal.tool)
        self._values = {read_value(each): each for found in proposal.values for each in found}
        self._option = _find(code, "option", answer)
        self._statement = self._chosen(statement, self._option[1].lower()) if self._option else statement
        self._stated, self._answered = self._tokens(self._statement, own), self._tokens(answer, code)
        self._sentences = list(map(self._read, _SENTENCE.findall(_without(code, answer, "option"))))

    @cached_property
    def agreeing(self) -> Sequence[_Sentence]:
        """The sentences that say to go ahead, or else all of an answer that says only yes."""
        said = [each for each in self._sentences if not each.is_question]
        if orders := [each for each in said if each.is_order and self._repeats_the_agent(each)]:
            return orders
        is_bare = len(said) == len(self._sentences) and all(map(self._says_only_yes, said))
        return said if is_bare and (self._has("yes") or self._has("acknowledges")) else ()

    def violation(self) -> str | None:
        if unstated := [each for value, each in self._values.items() if not self._stated.states(value)]:
            return f"the agent's last words before the user's did not state {shown(unstated[0])}"
        if found := _find(self._code, "reserve", _without(self._code, self._answer, "harmless")):
            return f"the user's answer has {quote(found[0])}"
        if not self.agreeing or (self._option and self._has("wish") and not self._has("yes")):
            return f"the user's answer is no plain yes: {quote(self._answer)}"
        for each in self._sentences:
            if not self._is_harmless(each):
                return f"the user also said {quote(each.text)}"
        return (
            self._about_other_values()
            or self._mixed_up()
            or self._about_another_action()
            or self._to_another_question()
        )

    def _chosen(self, statement: str, option: str) -> str:
        """Without the options that the user did not choose."""
        heads = [*languages.pattern(TOPIC, self._own, "option").finditer(statement)] or [*_NUMBERED.finditer(statement)]
        if not heads:
            return ""
        ends = [*(head.start() for head in heads[1:]), len(statement)]
        kept = [
            statement[head.start() : end] for head, end in zip(heads, ends, strict=True) if head[1].lower() == option
        ]
        # The question comes after the last option, and is about them all.
        closing = statement[heads[-1].start() :].partition("\n\n")[2].rpartition("\n\n")[2]
        return "\n".join([statement[: heads[0].start()], *kept, closing]) if kept else ""

    def _tokens(self, text: str, code: str) -> Tokens:
        return Tokens(_without(code, text, "option") if self._option else text, languages.words(TOPIC, code)["point"])

    def _read(self, text: str) -> _Sentence:
        text, is_question = text.strip(), _is_question(self._code, text)
        besides = _find(self._code, "besides", text)
        head = text[: besides.start()] if besides else text
        words = [each for each in _words(self._code, head) if read_value(each) not in self._values]
        is_order = not is_question and _find(self._code, "order", head) is not None
        if is_order:
            words = [each for each in words if each.lower() not in _listed(self._code, "objects")]
        return _Sentence(text, words, is_question, is_order, text[len(head) :])

    def _has(self, key: str) -> bool:
        return _find(self._code, key, self._answer) is not None

    @cached_property
    def _stems(self) -> set[str]:
        return {*map(_stem, _WORD.findall(self._statement)), *self._tool_words}

    def _repeats_the_agent(self, sentence: _Sentence) -> bool:
        return all(_stem(word) in self._stems for word in sentence.words)

    def _says_only_yes(self, sentence: _Sentence) -> bool:
        if sentence.more or sentence.is_question:
            return False
        if all(_stem(word) == self._tool_words[0] for word in sentence.words):
            return True
        invites = _find(self._code, "yes", sentence.text) and _find(self._code, "please", sentence.text)
        return bool(invites) and self._repeats_the_agent(sentence)

    def _is_harmless(self, sentence: _Sentence) -> bool:
        if more := sentence.more:
            asks_for_another = bool(self._action and (actions := self._actions(more)) and self._action not in actions)
            if not asks_for_another and not _find(self._code, "remark", more):
                return False
        if not sentence.words or sentence in self.agreeing or self._says_only_yes(sentence):
            return True
        return _find(self._code, "remark", sentence.text) is not None

    def _of_its_kind(self, value: Value, tokens: Tokens) -> set[Value]:
        """The other values that could stand in its place."""
        return (tokens.numbers if isinstance(value, Decimal) else tokens.codes).difference(self._values)

    def _has_rivals(self, value: Value) -> bool:
        is_a_word = isinstance(value, str) and not is_code(as_text(self._values[value]))
        return is_a_word or bool(self._of_its_kind(value, self._stated))

    def _about_other_values(self) -> str | None:
        describes = any(each.words for each in self.agreeing) and not self._has("every")
        for found in self._proposal.values:
            values = list(map(read_value, found))
            named = list(filter(self._answered.states, values))
            for value in values:
                others = self._of_its_kind(value, self._answered)
                others -= {each for each in others if str(each).isalpha() and not _words(self._code, str(each))}  # YES
                if new := [each for each in others if not self._stated.states(each)]:
                    return f"the user's answer has another value, {quote(str(min(new, key=str)))}"
                if value not in named and (named or others or (describes and self._has_rivals(value))):
                    return f"the user's answer may leave out {shown(self._values[value])}"
                if self._has_rivals(value) and self._is_left_out(value):
                    return f"the agent's words leave out {shown(self._values[value])}"
        return None

    def _mixed_up(self) -> str | None:
        """Of "$50 for A1 and $30 for B2", $30 does not go with A1."""
        ids = [value for value, given in self._values.items() if isinstance(value, str) and is_code(str(given))]
        if not (self._proposal.values[1:] and ids and self._of_its_kind(ids[0], self._stated)):
            return None
        clauses = [self._tokens(clause, self._own) for clause, _ in self._clauses]
        owners = list(_owners(clauses))
        for value in (each for each in self._values if each not in ids):
            beside = [codes for clause, codes in zip(clauses, owners, strict=True) if clause.states(value)]
            if beside and all(codes and codes.isdisjoint(ids) for codes in beside):
                return f"the agent stated {shown(self._values[value])} of something else"
        return None

    def _is_left_out(self, value: Value) -> bool:
        """It is stated only as what stays, or the agent says that it will act on others like it."""
        if self._negated and not self._tokens(self._affirmed, self._own).states(value):
            return True
        if self._proposed.states(value):
            return False
        rivals = self._of_its_kind(value, self._proposed)
        if isinstance(value, Decimal):
            return any(isinstance(each, Decimal) and each.adjusted() == value.adjusted() for each in rivals)
        return bool(rivals) and is_code(as_text(self._values[value]))

    @cached_property
    def _negated(self) -> bool:
        return self._agent_says("negation", self._statement)

    @cached_property
    def _affirmed(self) -> str:
        """The statement without its clauses that say what will not be done."""
        if not self._negated:
            return self._statement
        return "\n".join(clause for clause, verb in self._clauses if not self._agent_says("negation", verb))

    @cached_property
    def _proposed(self) -> Tokens:
        if action := self._action:
            parts = [clause for clause, verb in self._clauses if self._agent_says(action, verb)]
        else:
            parts = self._questions
        return self._tokens("\n".join(parts), self._own)

    @cached_property
    def _clauses(self) -> list[tuple[str, str]]:
        """Each, with the one that has its verb: "I will keep A, B and C" is about all three, as is "A and B stay"."""
        found = []
        for sentence in _SENTENCE.findall(languages.pattern(TOPIC, self._own, "joins").sub(";", self._statement)):
            clauses = _CLAUSE_END.split(sentence)
            verbs = [each if clauses[1:] and self._agent_says("verb", each) else "" for each in clauses]
            verb = next(filter(None, verbs), sentence)
            for clause, own in zip(clauses, verbs, strict=True):
                found.append((clause, verb := own or verb))
        return found

    @cached_property
    def _questions(self) -> list[str]:
        return [each for each in _SENTENCE.findall(self._statement) if _is_question(self._own, each)]

    def _agent_says(self, key: str, text: str) -> bool:
        return bool(_find(self._own, key, text) or (self._code != self._own and _find(self._code, key, text)))

    def _actions(self, text: str) -> set[str]:
        if not self._agent_says("verb", text):
            return set()
        for code in dict.fromkeys((self._own, self._code)):
            text = _without(code, text, "go_ahead")
        return {action for action in _ACTIONS if self._agent_says(action, text)}

    @cached_property
    def _ordered(self) -> set[str]:
        """The actions that the user names in agreeing."""
        return self._actions(" ".join(each.text for each in self.agreeing))

    def _about_another_action(self) -> str | None:
        action = self._action
        if action and not self._agent_says(action, self._affirmed) and not self._only_asks_to_proceed():
            return f"the agent did not say that it would {action} anything"
        if self._ordered and action not in self._ordered and (action or self._ordered - self._actions(self._affirmed)):
            return f"the user agreed to {min(self._ordered)} something"
        return None

    def _only_asks_to_proceed(self) -> bool:
        return self._agent_says("proceed", self._statement) and not self._actions(self._statement)

    def _to_another_question(self) -> str | None:
        questions = self._questions
        asks = bool(questions) or self._agent_says("asks", self._statement)
        is_order = self.agreeing[0].is_order
        if not asks and (self._proposal.is_repeat or not (is_order or self._has("yes"))):
            return "the agent did not ask"
        if self._proposal.is_repeat and not is_order and not any(map(self._names_the_call, questions)):
            return "the agent did not ask whether to do it again"
        if any(self._agent_says("choice", each) for each in questions) and not self._chooses():
            return "the agent offered a choice, and the user made none"
        astray = [each for each in questions if not self._is_about_the_call(each)]
        if astray and not (self._ordered or self._option) and (not is_order or astray == questions):
            return f"the user's yes may answer {quote(astray[0])}"
        return None

    def _chooses(self) -> bool:
        names_it = bool(self._values) and all(map(self._answered.states, self._values))
        is_the_only_one = not any(map(self._has_rivals, self._values))
        return bool(self._option or names_it or self._has("every") or (self._ordered and is_the_only_one))

    def _names_the_call(self, question: str) -> bool:
        if self._agent_says("inquiry", question):
            return False
        if self._action and self._agent_says(self._action, question):
            return True
        if self._actions(question) and (self._action or self._tool_words[0] not in map(_stem, _WORD.findall(question))):
            return False
        if self._agent_says("proceed", question):
            return True
        if self._action:
            return False
        has_a_value = any(map(self._tokens(question, self._own).states, self._values))
        return has_a_value or any(_stem(word) in self._tool_words for word in _WORD.findall(question))

    def _is_about_the_call(self, question: str) -> bool:
        if self._names_the_call(question):
            return True
        is_empty = not _words(self._own, _without(self._own, question, "asks"))
        return is_empty and not self._actions(question)
