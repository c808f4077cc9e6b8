"""The codec for Gemini's own API, which Vertex AI speaks too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from handrail.core.conversation import Ending, Message, Usage
from handrail.core.errors import Problem, under
from handrail.core.limits import MOST_CHOICES
from handrail.providers.contents import parts_of, read_content, read_parts
from handrail.providers.draft import Denials, Draft
from handrail.providers.events import Event, read_event, write_data
from handrail.providers.fields import SETTINGS, Json, gather, whole
from handrail.providers.messages import read_each
from handrail.providers.question import Question

_SYSTEM = ("systemInstruction", "system_instruction")
_STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 413: "INVALID_ARGUMENT", 504: "DEADLINE_EXCEEDED"}


def path(base: str, model: str, streamed: bool) -> str:
    method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    return f"{base or '/v1beta'}/{quote(model if '/' in model else f'models/{model}', '/@')}:{method}"


def headers(api_key: str | None) -> dict[str, str]:
    return {"x-goog-api-key": api_key} if api_key else {}


def write_request(question: Question) -> Json:
    settings, body = question.settings, Json(contents=list(_write_contents(question)))
    if question.system:
        body["systemInstruction"] = {"parts": [{"text": question.system}]}
    if question.tools:
        declared = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
            for tool in question.tools
        ]
        body["tools"] = [{"functionDeclarations": declared}]
    config: Json = {"temperature": settings.temperature, "maxOutputTokens": settings.max_tokens}
    if question.schema is not None:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": question.schema}
    config = {key: value for key, value in config.items() if value is not None}
    return body | {"generationConfig": config or None}


def read_request(body: Json) -> tuple[list[Draft], Draft]:
    if len(body) == 1 and (counted := body.get("generateContentRequest")):  # One way to ask for a count of tokens.
        return read_request(counted)
    if isinstance(body.get("contents"), dict):
        body["contents"] = [body["contents"]]
    if not isinstance(contents := body.get("contents"), list):
        raise Problem('needs a list of "contents"')
    drafts = [draft for key in _SYSTEM if body.get(key) for draft in read_content(_as_content(body[key]), {}, "system")]
    with under("contents"):
        drafts += read_each(contents, read_content)
    (rest := Draft("user")).add_rest(body, {"contents", *SETTINGS})
    return drafts, rest


def read_reply(reply: Json) -> list[Draft]:
    """One draft for each candidate. A prompt that was blocked has none, and gets an empty one."""
    blocked = (reply.get("promptFeedback") or {}).get("blockReason")
    if not isinstance(candidates := reply.get("candidates") or ([{}] if blocked else None), list):
        raise Problem('has no list of "candidates"')
    drafts, usage = list(map(read_candidate, candidates)), reply.get("usageMetadata") or {}
    for draft in drafts:
        draft.ends(blocked and "content_filter")
        draft.model = reply.get("modelVersion")
        if isinstance(usage.get("promptTokenCount"), int):
            draft.usage = Usage(_count(usage, "prompt", "toolUsePrompt"), _count(usage, "candidates", "thoughts"))
        draft.add_rest(reply, ("candidates",))
    return drafts


def read_candidate(candidate: Json) -> Draft:
    draft = Draft("assistant")
    draft.ends(candidate.get("finishReason"))
    read_parts(candidate.get("content") or {}, draft)
    if draft.ending[0] is not Ending.COMPLETE:
        draft.doubt_last_call()
    draft.add_rest(candidate, ("content",))
    return draft


def end_reply(reply: Json, index: int, ending: Ending | None, notice: str) -> None:
    """After guards have edited a candidate: any new ending, and what they say after its text."""
    reply["candidates"] = reply.get("candidates") or [{}]
    candidate = reply["candidates"][index]
    content = candidate["content"] = candidate.get("content") or {"role": "model"}
    if notice or not parts_of(content):
        content["parts"] = [*parts_of(content), {"text": notice}]
    if ending:
        candidate["finishReason"] = "SAFETY" if ending is Ending.FILTERED else "MAX_TOKENS"


def add_denials(request: Json, reply: Json, denials: Denials) -> bool:
    results = []
    for part, why in denials:
        call = part.get("functionCall") or part.get("function_call") or part
        named = {key: call[key] for key in ("id", "name") if call.get(key)}
        results.append({"functionResponse": named | {"response": {"error": why}}})
    said = [part for part in parts_of(reply["candidates"][0]["content"]) if part != {"text": ""}]
    request["contents"] += [{"role": "model", "parts": said}, {"role": "user", "parts": results}]
    return True


def extend_reply(reply: Json, more: Json) -> None:
    candidate, later = reply["candidates"][0], more["candidates"][0]
    candidate["content"]["parts"] += parts_of(later["content"])
    candidate["finishReason"] = later.get("finishReason") or "STOP"


def candidates_asked(request: Json) -> int:
    config = request.get("generationConfig") or request.get("generation_config") or {}
    count = config.get("candidateCount") or config.get("candidate_count")
    return min(count, MOST_CHOICES) if isinstance(count, int) and count > 0 else 1


def write_filtered(request: Json, text: str) -> Json:
    """The reply to a request that was stopped."""
    said = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "SAFETY"}
    return {
        "candidates": [said | {"index": index} for index in range(candidates_asked(request))],
        "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
        "responseId": uuid4().hex,
    }


def write_stream(request: Json, reply: Json) -> bytes:
    """A whole reply as a stream."""
    return write_data(reply)


write_event = write_data


def write_error(status: int, message: str) -> Json:
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNAVAILABLE")}}


def parse_event(event: Event) -> Json | None:
    return read_event(event.data) if event.data else None


@dataclass(slots=True)
class Candidate:
    """One candidate of a stream, gathered into the form that it has in a whole reply."""

    parts: list[Json] = field(default_factory=list)
    _content: Json = field(default_factory=dict)
    _beside: Json = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        return bool(self._beside.get("finishReason"))

    def add(self, piece: Json) -> None:
        for part in parts_of(piece.get("content") or {}):
            self.add_part(part)
        self.add_fields(piece)

    def add_part(self, part: Json) -> None:
        """Neighbouring texts are one part, and so are neighbouring thoughts. A part has one signature."""
        last = self.parts[-1] if self.parts else {}
        alike = is_words(last) and is_words(part) and bool(last.get("thought")) == bool(part.get("thought"))
        if not alike or ("thoughtSignature" in last and "thoughtSignature" in part):
            self.parts.append({})
        gather(self.parts[-1], part)

    def add_fields(self, piece: Json) -> None:
        gather(self._content, {key: value for key, value in (piece.get("content") or {}).items() if key != "parts"})
        gather(self._beside, {key: value for key, value in piece.items() if key != "content"}, repeats=True)

    def whole(self) -> Json:
        content = {"role": "model"} | whole(self._content) | {"parts": whole(self.parts)}
        beside: Json = whole(self._beside)
        return beside | {"content": content}


def is_words(part: Json) -> bool:
    """The part is a stretch of text or of thought, and nothing else."""
    return part.get("text") is not None and part.keys() <= {"text", "thought", "thoughtSignature"}


class Stream:
    """Gathers chunks into the reply that they spell. The stream has no end marker, and counts may follow its ending."""

    ended = False

    def __init__(self) -> None:
        self.envelope: Json = {}
        self.candidates: dict[int, Candidate] = {}
        self.texts: list[str] = []
        """The pieces in which the first candidate's text came."""

    @property
    def may_end(self) -> bool:
        blocked = (self.envelope.get("promptFeedback") or {}).get("blockReason")
        return bool(blocked or self.candidates) and all(each.has_ended for each in self.candidates.values())

    def add(self, chunk: Json) -> None:
        fields = {key: value for key, value in chunk.items() if key != "candidates"}
        if fields.get("usageMetadata"):  # Each has the counts so far.
            self.envelope.pop("usageMetadata", None)
        gather(self.envelope, fields, repeats=True)
        for piece in chunk.get("candidates") or ():
            self.candidate(index := piece.get("index") or 0).add(piece)
            said = () if index else parts_of(piece.get("content") or {})
            self.texts += [part["text"] for part in said if part.get("text") and not part.get("thought")]

    def candidate(self, index: int) -> Candidate:
        if index not in self.candidates:
            if len(self.candidates) == MOST_CHOICES:
                raise Problem(f"has more than {MOST_CHOICES} candidates")
            self.candidates[index] = Candidate()
        return self.candidates[index]

    def reply(self) -> Json:
        reply: Json = whole(self.envelope)
        return reply | {"candidates": [self.candidates[index].whole() for index in sorted(self.candidates)]}


def _count(usage: Json, *kinds: str) -> int:
    return sum(usage.get(f"{kind}TokenCount") or 0 for kind in kinds)


def _as_content(instruction: Json | str) -> Json:
    return {"parts": [{"text": instruction}]} if isinstance(instruction, str) else instruction


def _write_contents(question: Question) -> Iterator[Json]:
    """Roles take turns, and the results of parallel calls stand together in one content."""
    calls: dict[str, Json] = {}
    for is_models, turn in groupby(question.spoken(read_reply), lambda each: each[0].role == "assistant"):
        written = [part for message, reply in turn for part in _write_parts(message, reply, calls)]
        yield {"role": "model" if is_models else "user", "parts": written or [{"text": ""}]}


def _write_parts(message: Message, reply: Json | None, calls: dict[str, Json]) -> Sequence[Json]:
    """`calls` has what a result repeats of each call: its name, and its id if the model gave it one."""
    if message.role == "tool":
        response = {"error" if message.failed else "output": message.content}
        return [{"functionResponse": calls.get(message.tool_call_id, {}) | {"response": response}}]
    written: list[Json] = [{"text": message.content}] if message.content else []
    written += [{"functionCall": {"name": call.name, "args": call.arguments}} for call in message.open_calls]
    written = parts_of(reply["candidates"][0].get("content") or {}) if reply else written
    made: list[Mapping[str, Any]] = [part["functionCall"] for part in written if "functionCall" in part]
    for call, sent in zip(message.open_calls, made, strict=False):
        calls[call.id] = {key: sent[key] for key in ("id", "name") if sent.get(key)}
    return written
