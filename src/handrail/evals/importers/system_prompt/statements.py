"""Tells a rule from a fact or a template slot. What shows no sign of being either of those is a rule."""

from typing import Literal

from handrail.checks.patterns import compiled
from handrail.evals.importers.system_prompt.grammar import REPLY, SLOT, TONE, operative, words_of

Kind = Literal["rule", "fact", "slot"]

_VERBS = """
    accept acknowledge act adapt add address adhere admit adopt advise aim allow analyse analyze answer apologise
    apologize apply ask assess assist assume avoid base be begin break call check choose cite clarify classify close
    collect communicate compare confirm consider continue convert create decline define deny describe detect determine
    direct discuss display do double-check emphasize encourage end engage ensure escalate evaluate explain express
    extract find finish flag focus follow format gather generate get give greet guide hand handle help highlight
    identify ignore include inform introduce invite keep lead leave let limit list listen look maintain make match
    mention mirror note notify offer omit output pay point prefer present preserve prioritise prioritize proceed
    produce provide put quote read reassure recommend redirect refer refuse reject rely remain remember remind repeat
    reply report request respect respond return review rewrite say search seek send share show sign skip speak start
    state stay steer stick stop suggest summarise summarize take talk tell thank think transfer translate treat try
    use validate verify wait warn welcome write
"""
_FINITE = r"""(?: is | are | was | were | has | have | had | will | can | may | does | isn't | aren't | costs? | takes
    | includes? | contains? | offers | provides | sells | opens | closes | ships | runs | starts | covers | supports
    | returns | comes? | lasts? | lives | works | uses | gets | searches | holds )"""
_SUBORDINATE = (
    r"(?: that | which | who | what(?:ever)? | whether | how | why | where | when | if | unless | as | so | to )"
)
_OBJECT = r"(?: the | an? | any | all | each | every | their | them | it | users | customers )"
_IMPERATIVE = rf"""(?: ^ | (?<=[,;:.(—|]) | (?<=[ ][-–]) | \b(?:then|please|just|and|so|but) ) \W{{0,4}}
    (?: (?: \w+ly | only | first | also | then ) ,? [ ] )? (?: {"|".join(_VERBS.split())} ) \b
    (?! [:,)'-] | [ ] (?: \w+[ ] )? {_FINITE} \b (?<![ ]you[ ]can) )"""
_UNKNOWN_IMPERATIVE = (
    rf"^ \W* (?! (?:in|on|at|for|of|with|from|by|during|after|before|if|when)\b ) \w+ [ ] {_OBJECT} \b"
)
_OBLIGES = r"""\b (?: must | should(?:n't)? | shall | ought | (?: needs? | has | have | is | are ) [ ]to | required?s?
    | allowed | permitted | prohibited | forbidden | mandatory | essential | important | cannot | can't | may[ ]not
    | (?:can|may) [ ] (?:only|be) | only[ ](?:if|when) | off[ -]limits | at[ ]most | no[ ]more[ ]than
    | banned | disallowed | discouraged | encouraged | preferred | unacceptable | out[ ]of[ ]scope | not[ ]supported
    | critical | crucial | is[ ]key | (?:top|first|highest)[ ]priority ) \b"""
_INSISTS = r"\b (?: never | always | do[ ]not | don't | only ) \b | ^ \W* no \b"
_DEPENDS = r"\b (?: can | (?-i:may) | if | unless | when ) \b"
_OF_THE_AGENT = rf"\b (?: you | your(?:self)? | assistant | agent | (?:chat)?bot | ai | model ) \b | {REPLY}"
_OF_THE_BUSINESS = r"^ \W* (?: we | our ) \b"
_OF_MANNER = r"""\b (?: tone | style | voice | format | language | length | persona | role | goal | task | objective
    | purpose | mission | behavio | rule | guideline | instruction | constraint | restriction | requirement | avoid
    | escalat | step | responsibilit | scope | safety | guardrail | boundar | limit | max | markdown | emoji )"""
_OF_FACTS = r"""\b (?: about | background | context | knowledge | facts | faq | info | details | data | products | pric
    | hours | contact | menu | sources | tools | glossary | profile )"""
_INFORMS = r"""^ \W* (?:
      you [ ] (?: (?:also[ ])? have [ ] (?: access | the[ ]following | \w+[ ]tools )
                | (?: (?:will|may|might) [ ]be | are | have[ ]been ) [ ] (?: given | provided | shown | sent )
                | (?:will|may|might) [ ] (?: receive | get | see ) )
    | (?: here | below | the[ ]following ) [ ] (?: is | are ) | here's | today (?:'s[ ]date)? [ ]is
    | (?:the[ ])? current [ ] (?: date | time ) ) \b"""
_DECLARES = rf"""^ \W* (?: (?: we | our | it | there | this | these | they | the | each | today ) \b
    | (?: (?! {_SUBORDINATE} \b ) \S+ [ ] ){{1,8}}? {_FINITE} \b )"""
_LABELLED = r"(?P<label> [^:.,]{1,40} ) : [ ] (?P<value> .* )"
_A_DATUM = r"\d | @ | :// | \| | ^ (?:\S++[ ]?){1,3} $"
_FILLS_AN_ORDER = rf"""{_INSISTS} | {_OBLIGES} | ^ (?: say | use | avoid ) \b | \b (?: in | with | as | to ) :"""


def gives_an_order(words: str) -> bool:
    return bool(compiled(_IMPERATIVE).search(words))


def kind_of(text: str, topic: str = "") -> Kind:
    words = " ".join(operative(compiled(SLOT).sub("0", text)).split())
    beside_slots = compiled(SLOT).sub("", text)
    is_bare = not words_of(compiled(r"^ (?:[^\s:]++[ ]?){1,4} :").sub("", beside_slots))
    if beside_slots != text and is_bare and not compiled(_FILLS_AN_ORDER).search(beside_slots):
        return "slot"
    return "rule" if _is_rule(words, topic) else "fact"


def _is_rule(words: str, topic: str) -> bool:
    def says(pattern: str, text: str = words) -> bool:
        return bool(compiled(pattern).search(text))

    if says(_OBLIGES) or gives_an_order(words) or says(_UNKNOWN_IMPERATIVE):
        return True
    if says(_INSISTS) and not says(_OF_THE_BUSINESS):
        return True
    if says(f"{_OBLIGES} | {_INSISTS}", topic) and topic.endswith(":"):
        return True
    if says(_INFORMS):
        return False
    if says(_DEPENDS) and not (says(_OF_THE_BUSINESS) or says(_OF_FACTS, topic)):
        return True
    if says(_OF_THE_AGENT) or words_of(words) & TONE or says(_OF_MANNER, topic):
        return True
    if labelled := compiled(_LABELLED).fullmatch(words):
        if says(rf"{_OF_MANNER} | \b (?: by | with | using | these | following ) \b", labelled["label"]):
            return True
        words = labelled["value"]
    is_datum = (bool(labelled) or words.startswith("|")) and says(_A_DATUM, words)
    return not (is_datum or says(_DECLARES, words) or says(_OF_FACTS, topic))
