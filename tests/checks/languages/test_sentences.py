import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Reply, checks
from handrail.checks.languages.sentences import sentence_spans

PIECES = [
    *"ab1A .,!?\n\t-–—…)|*#\0é保。’$\u00a0\u0301\ud83d",
    "1. ",
    "12) ",
    "...",
    "--",
    "Dr.",
    "[1]",
    '"',
    "no. A",
    "\r\n",
]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@pytest.mark.parametrize(
    "sentences",
    [
        ["One.", " Two!", " Three?!", " four"],
        ["Dr. Lee paid $25,000.50, i.e. 2.5% more.", " Fine."],
        ["The U.S. Army is large, e.g. Texas has many bases."],
        ["We ship in the U.S.", " It takes a week."],
        ["Call at 5 p.m. Monday about policy No. 12 from Jan. 3."],
        ["The answer is no.", " Ask J. K. Smith."],
        ["See https://shop.test/a.html?b=1.", " Then wait."],
        ["Well... maybe not…", " Ask again."],
        ['"Why?" she asked.', ' He said "Go."', " They went."],
        ["Steps:", "\n1. Call us", "\n2. Wait.", " Then pay.", "\n- done"],
        ["## 1. Title", "\n\n**2. Bold item**", "\n\nText"],
        ["It costs 5.", " That is all."],
        ["Hi Sam,\nThis line is\nwrapped.", "\r\nThis is not."],
        ["你好。", "很好！", "是吗？"],
        ["It is covered.[1]", " It ships today.[2]"],
        ["It is covered.【4:0†source】", " It ships. [policy-7]"],
        ["It is covered.[^1][^2]", " It ships.¹", " It is free.<sup>2</sup>"],
        ["Thanks!🎉", " It ships today. 🎉"],
        ["**It is covered.**", " It ships."],
        ["Call me.", " That is OK.", " Thanks."],
        ['"One is here.', " Two is here.", ' Three is here."'],
        ["(One is here.", " Two is here.)"],
        ["Use ASP.NET or `a. B` at approx. 5 km, max. 10 lbs. in all."],
        ["آپ کا آرڈر آ گیا۔", " شکریہ۔"],
        ["Բարև։", " Շնորհակալություն։"],
        ["သွားပါ။", " ကျေးဇူး။"],
        ["ሰላም።", " አመሰግናለሁ።"],
        ["यह ठीक है।", " धन्यवाद।"],
        ["「はい。」と言った。", "次です。"],
        ["보장됩니다.", " 공제액은 3.5만 원입니다."],
        ["Das gilt z. B. für Rohrbruch bzw. Frost, ca. ab dem 15. März."],
        ["Das gilt ggf. inkl. MwSt. laut Abs. 3 Nr. 2, d. h. am 3. Tag.", " Es kostet 5.", " Das ist alles."],
        ["El Sr. García vive en EE. UU. desde 2020, p. ej. en la Avda. Mayor.", " Está bien.", " ¿Algo más?"],
        ["M. Dupont paie env. 5 €, p. ex. par carte !", " C'est tout."],
        ["Il Sig. Rossi e la Dott.ssa Bianchi sono qui, ad es. a pag. 3.", " Non lo so.", " Grazie."],
        ["O Sr. Silva e a Dra. Ana moram na Av. Paulista, p. ex. no n.º 5.", " É perto."],
        ["Dhr. Jansen betaalt o.a. ca. 5 euro, bijv. per maand, d.w.z. incl. btw.", " Dat is voor u.", " Bedankt."],
    ],
)
def test_sentences_are_counted_as_a_person_counts_them(sentences):
    text = "".join(sentences)
    assert Reply(text).sentences == [each.strip() for each in sentences]


def test_punctuation_alone_is_no_sentence():
    assert sentence_spans("... !\n---\n🙂") == []


@settings(derandomize=True, max_examples=200)
@given(texts)
def test_sentences_are_in_order_and_never_overlap(text):
    edges = [edge for span in sentence_spans(text) for edge in (span.start, span.end)]
    assert edges == sorted(edges)
    assert all(0 <= edge <= len(text) for edge in edges)


def test_the_sentences_in_a_json_string_are_counted():
    assert checks.max_sentences(2).evaluate('{"answer": "It is here. It is new. It is yours."}').outcome == "fail"
