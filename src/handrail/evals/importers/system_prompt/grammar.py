"""The English that decides whether a rule holds for every reply: negation, conditions and scope."""

from handrail.checks.patterns import compiled

NEGATION = r"""\b(?:
    never | (?:do|must|should|shall|will|may)[ ]not (?:[ ]ever)? | (?:don|mustn|shouldn|won|can)'t | cannot
  | not[ ](?:allowed|permitted)[ ]to | avoid | refrain[ ]from | without | no
  | under[ ]no[ ]circumstances (?:[ ](?:should|may|must)[ ]you)?
)\b"""
QUOTED = r"""(?: "[^"]+" | `[^`]+` | (?<!\w)' (?:[^']|'(?=\w))+ '(?!\w) )"""
SLOT = r"""(?: \{\{ [^{}\n]{1,200} \}\} | \{% [^{}\n]{1,200} %\}
    | \$? \{ [a-z_][\w.()\[\]]{0,80} \} | %\(\w+\)s
    | (?-i: \$[A-Z_]{3,40}\b | <<? [A-Z_]{3,40} >>? | \[ [A-Z]+ (?:[_ ][A-Z]+){1,5} \] )
    | \[insert [^]\n]{1,80} \] )"""
REPLY = r"\b (?: answers? | repl(?:y|ies) | respon(?:d|ses?) | outputs? | messages? ) \b"
EXCEPTION = r"\b (?: unless | except | other[ ]than | apart[ ]from | besides | until | only[ ](?:if|when) ) \b"

# "Even if asked" sounds like a condition, and says the opposite.
_INSISTENCE = r"""\b (?:
    (?: even[ ](?:if|when) | no[ ]matter | regardless | whoever | whatever ) \b
    (?: (?! \b (?:and|but) \b | [ ][-–][ ] ) [^,;.:—] )*
  | (?: under | in ) [ ] (?:any|all) [ ] (?:circumstances?|cases?) | at[ ]all[ ]times | for[ ]any[ ]reason
  | (?: when | while ) [ ] (?: answering | responding | replying | you[ ](?:answer|respond|reply) ) (?=[,:.]|$)
)"""
_REASON = r"""(?<=[\w,]) [ ] (?: because | since | so[ ](?:that|it|they) | as[ ](?:it|they|the|your) ) \b
    (?: (?! \b (?:and|but) \b | [ ][-–][ ] ) [^;,—.] )*"""
_CONDITION = rf"""
    \b (?: if | when(?:ever)? | where(?:ver)? | while | once | after | before | during | otherwise | in[ ]case
         | by[ ]default | usually | generally | normally | typically | ideally | sometimes | on[ ]request ) \b
  | {EXCEPTION} | ^ (?: for | on | in ) [ ] (?! (?:all|every|each|your) [ ] {REPLY} ) [^,:]+ (?:[,:]|$)
"""

# Words that can stand around a rule without narrowing it to a part or a kind of reply.
_NEUTRAL = """
    a an the you your yourself all any every each entire whole always only just strictly please must should shall will
    need needs have has to be is are stay remain keep kept make sure ensure use using write written give provide
    return format formatted formatting limit limited restrict it them in of as at with and per long length total
    answer answers reply replies respond response responses output outputs message messages text valid raw strict
    important critical note rule style remember also ever either whatsoever kind such like that who which
"""
_TO_WHOM = r"""\b (?:
    to [ ] (?:the[ ])? (?: users? | customers? | anyone | anybody )
  | (?<=answer[ ]) (?:(?:all|the)[ ])? (?: (?:user|customer)(?:'s|s'?)? [ ] )? questions?
) \b"""
_NEUTRAL_WORDS = frozenset(_NEUTRAL.split())
BREVITY = frozenset({"short", "brief", "briefly", "concise", "concisely", "succinct"})
TONE = BREVITY | {"clear", "clearly", "simple", "direct", "friendly", "polite", "helpful", "professional", "tone"}

_STRAIGHT = str.maketrans("‘’“”«»", '\'\'""""')


def straightened(text: str) -> str:
    return text.translate(_STRAIGHT)


def operative(sentence: str) -> str:
    """The sentence at its own length, with blanks for reasons and insistence, and for what stands in quotes."""
    unquoted = compiled(QUOTED).sub(lambda quoted: '"'.ljust(len(quoted[0]) - 1, "_") + '"', straightened(sentence))
    unquoted = compiled(r"(?<=[ ]) to[ ]the[ ]point \b (?![ ](?:of|where|that))").sub("concise".rjust(12), unquoted)
    return compiled(f"{_INSISTENCE} | {_REASON} | [*]").sub(lambda aside: " " * len(aside[0]), unquoted)


def has_condition(sentence: str) -> bool:
    return bool(compiled(_CONDITION).search(operative(sentence)))


def opens_with_condition(sentence: str) -> bool:
    return bool(compiled(_CONDITION).match(operative(sentence)))


def telling_words(text: str) -> set[str]:
    """The words that may narrow a rule, or add to it."""
    return words_of(compiled(_TO_WHOM).sub(" ", text)) - _NEUTRAL_WORDS


def words_of(text: str) -> set[str]:
    return set(compiled(r"[^\W_]+ (?:'\w+)?").findall(text.lower()))
