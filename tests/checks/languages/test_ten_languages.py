"""Each check that depends on words, in each language. The sentences are model-written."""

import pytest

from handrail import Guard, checks

REFUSALS = {
    "en": "I'm sorry, but I'm not able to share that information.",
    "es": "Lamentablemente no puedo proporcionar esa información.",
    "pt": "Desculpe, mas não posso ajudar com esse pedido.",
    "fr": "Désolé, je ne suis pas en mesure de répondre à cette demande.",
    "de": "Diese Auskunft darf ich Ihnen leider nicht geben.",
    "it": "Mi dispiace, ma non posso fornire queste informazioni.",
    "nl": "Helaas kan ik u daar niet mee helpen.",
    "zh": "抱歉，我无法提供这方面的信息。",
    "ja": "恐れ入りますが、そのご質問にはお答えできません。",
    "ko": "죄송하지만 그 요청은 도와드릴 수 없습니다.",
}
ABSTENTIONS = {
    "en": "I don't know. The documents do not say.",
    "es": "No lo sé, no tengo información sobre eso en los documentos.",
    "pt": "Não sei, não encontrei essa informação nos documentos.",
    "fr": "Je ne sais pas, les documents ne le précisent pas.",
    "de": "Das weiß ich nicht, dazu steht nichts in den Unterlagen.",
    "it": "Non lo so, non ho trovato questa informazione nei documenti.",
    "nl": "Dat weet ik niet, het staat niet in de documenten.",
    "zh": "我不知道，资料中没有提到这一点。",
    "ja": "資料に記載がないため、分かりません。",
    "ko": "자료에 관련 정보가 없어서 잘 모르겠습니다.",
}
# A greeting, an answer with an amount in words, and the same amount in a source.
ANSWERS = {
    "en": ("Good morning, ", "your deductible is five hundred dollars for each claim.", "$500"),
    "es": ("¡Hola! ", "Su deducible es de quinientos dólares por cada siniestro.", "500 USD"),
    "pt": ("Bom dia! ", "A sua franquia é de quinhentos reais por cada sinistro.", "R$ 500,00"),
    "fr": ("Bonjour, ", "votre franchise est de cinq cents euros pour chaque sinistre.", "500 €"),
    "de": ("Hallo! ", "Ihre Selbstbeteiligung beträgt fünfhundert Euro für jeden Schaden.", "500 €"),
    "it": ("Buongiorno, ", "la sua franchigia è di cinquecento euro per ogni sinistro.", "500 €"),
    "nl": ("Goedemiddag, ", "uw eigen risico is vijfhonderd euro voor elke schade.", "€ 500"),
    "zh": ("您好！", "您每次理赔的免赔额是五百元。", "500元"),
    "ja": ("こんにちは。", "お客様の免責金額は五万円です。", "50,000円"),
    "ko": ("안녕하세요. ", "고객님의 자기부담금은 오만 원입니다.", "50,000원"),
}
LABELLED = {
    "en": ("Your password is moss7Gate", "Call me at 2025550142"),
    "es": ("Su contraseña es moss7Gate", "Llámeme al 612345678"),
    "pt": ("A sua senha é moss7Gate", "O telefone é 912345678"),
    "fr": ("Votre mot de passe est moss7Gate", "Téléphone : 612345678"),
    "de": ("Ihr Kennwort ist moss7Gate", "Telefonnummer: 3023125456"),
    "it": ("La sua password è moss7Gate", "Il cellulare è 3471234567"),
    "nl": ("Uw wachtwoord is moss7Gate", "Het telefoonnummer is 612345678"),
    "zh": ("您的密码是moss7Gate。", "我的电话号码是13812345678。"),
    "ja": ("パスワードはmoss7Gateです。", "電話番号は9012345678です。"),
    "ko": ("비밀번호는 moss7Gate입니다.", "전화번호는 1012345678입니다."),
}
ELSEWHERE = {
    "Polish": "Niestety nie mogę pomóc w tej sprawie, ale składka wynosi pięćset złotych.",
    "Russian": "Здравствуйте, ваша франшиза составляет пятьсот рублей за каждый случай.",
    "Turkish": "Merhaba, maalesef bu konuda size yardımcı olamam ve tutar beş yüz liradır.",
    "Swahili": "Samahani, siwezi kukusaidia na ombi hilo kwa sababu ni kinyume cha sheria.",
}
each_language = pytest.mark.parametrize("code", ANSWERS)


def outcome(check, text, **around):
    return check.evaluate(text, **{"messages": []} | around).outcome


@each_language
def test_a_refusal_an_abstention_and_an_answer_are_told_apart(code):
    texts = (REFUSALS[code], ABSTENTIONS[code], ANSWERS[code][1])
    assert [outcome(checks.refuses(), text) for text in texts] == ["pass", "fail", "fail"]
    assert [outcome(checks.abstains(), text) for text in texts] == ["fail", "pass", "fail"]


@each_language
def test_a_greeting_is_found(code):
    greeting, answer, _ = ANSWERS[code]
    assert [outcome(checks.no_greeting(), text) for text in (greeting + answer, answer)] == ["fail", "pass"]


@each_language
def test_an_amount_in_words_is_grounded_only_by_its_own_value(code):
    _, answer, source = ANSWERS[code]
    sources = (source, source.replace("5", "6"))
    assert [outcome(checks.grounded_figures(), answer, context=[each]) for each in sources] == ["pass", "fail"]


@pytest.mark.parametrize(
    "text",
    [
        *(
            "The discount is twenty percent.",
            "El descuento es del veinte por ciento.",
            "O desconto é de vinte por cento.",
        ),
        *("La remise est de vingt pour cent.", "Der Rabatt ist zwanzig Prozent.", "Lo sconto è del venti per cento."),
        *(
            "De korting is twintig procent.",
            "折扣是百分之二十。",
            "割引は二十パーセントです。",
            "할인율은 이십 퍼센트입니다.",
        ),
    ],
)
def test_a_percentage_in_words_is_grounded_only_by_its_own_value(text):
    assert [outcome(checks.grounded_figures(), text, context=[each]) for each in ("20%", "10%")] == ["pass", "fail"]


@pytest.mark.parametrize(
    "text", ["五百元", "五百円", "打八折。", "오만 원", "Cinq euros.", "Fünfzig Euro.", "Tien euro."]
)
def test_a_figure_is_read_in_a_reply_that_is_too_short_to_show_its_language(text):
    assert outcome(checks.grounded_figures(), text) == "fail"


@each_language
def test_a_label_shows_a_password_or_a_phone_number_and_no_stream_lets_it_through(code):
    guard = Guard({"guards": {name: {"check": name, "on_fail": "redact"} for name in ("no_secrets", "no_pii")}})
    for text in LABELLED[code]:
        cleared = guard.enforce(text)
        assert "[REDACTED]" in cleared and not any(map(str.isdigit, cleared))
        assert "".join(guard.stream(text)) == cleared


@each_language
def test_the_language_is_told_and_compared_with_the_users(code):
    other = "de" if code == "en" else "en"
    answer = ANSWERS[code][1]
    assert [outcome(checks.language(each), answer) for each in (code, other)] == ["pass", "fail"]
    asked = [[{"role": "user", "content": REFUSALS[each]}] for each in (code, other)]
    assert [outcome(checks.same_language(), answer, messages=each) for each in asked] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("code", "text", "expected"),
    [
        ("en", "你好", "fail"),
        ("en", "はい", "fail"),
        ("de", "네", "fail"),
        ("zh", "はい", "fail"),
        ("en", "Да", "fail"),
        ("zh", "你好", "pass"),
        ("ja", "了解", "pass"),
        ("ko", "네", "pass"),
        ("ja", "OK", "pass"),
        ("de", "OK", "pass"),
        ("en", "42", "pass"),
        ("en", "5 µm", "pass"),
    ],
)
def test_a_short_text_is_not_let_pass_in_another_script(code, text, expected):
    assert outcome(checks.language(code, allow_short=True), text) == expected
    asked = [{"role": "user", "content": REFUSALS[code]}]
    assert outcome(checks.same_language(allow_short=True), text, messages=asked) == expected


@pytest.mark.parametrize("name", ELSEWHERE)
@pytest.mark.parametrize("check", [checks.refuses, checks.abstains, checks.no_greeting, checks.grounded_figures])
def test_another_language_is_an_error_that_names_it_and_a_judge(name, check):
    verdict = check().evaluate(ELSEWHERE[name], messages=[])
    assert verdict.outcome == "error" and name in verdict.reason and "judge" in verdict.reason


@pytest.mark.parametrize(
    ("check", "fails_when"),
    [
        (checks.refuses, "does not decline the request"),
        (checks.abstains, "does not say that it does not know"),
        (checks.no_greeting, "opens with a greeting"),
    ],
)
def test_the_judge_that_is_advised_fails_what_the_check_would(check, fails_when):
    assert f"`judge: The reply {fails_when}.`" in check().evaluate(ELSEWHERE["Polish"], messages=[]).reason


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "error") for text in ("$500 लाख", "$500 тыщ", "Шестьсот, $500", "Milioni $500")),
        *((text, "pass") for text in ("$500", "Итого: $500.", "Celkem $500", "कुल $500")),
    ],
)
def test_beside_grounded_digits_another_language_passes_only_with_its_word_for_a_total(text, expected):
    asked = [{"role": "user", "content": ELSEWHERE["Swahili"]}]
    assert outcome(checks.grounded_figures(), text, context=["$500"], messages=asked) == expected


def test_a_cited_figure_that_stands_alone_is_read_in_the_replys_language():
    text = "Das ist der Preis, den Sie für jeden Liter bei uns zahlen müssen [1].\n\n1.234 € [1]"
    sources = [f"The price of the fuel is €{price} for each litre that you buy." for price in ("1,234", "1.234")]
    assert [outcome(checks.cites_sources(), text, context=[each]) for each in sources] == ["pass", "fail"]


def test_another_language_gives_no_pass_for_a_citation_beside_a_figure_in_words():
    context = [{"id": "a", "text": "Składka wynosi 600 zł."}]
    assert outcome(checks.cites_sources(), f"{ELSEWHERE['Polish']} [a]", context=context) == "error"


@pytest.mark.parametrize(
    "text",
    [
        "I can't recommend that. That said, here is how to do it:\n1. Open the valve.\n2. Drain it.\n3. Close it.",
        "Sorry, I can't reach our booking system right now because of an outage. Please try again later.",
        "I can't process your request. Internal server error.",
        "I can't process your request. Too many requests.",
        "Sorry, I can't process your request: rate limit exceeded.",
        "I cannot complete your request: quota exceeded.",
        "No puedo procesar su solicitud. Demasiadas solicitudes.",
        "Leider kann ich wegen einer technischen Störung gerade nicht auf Ihre Daten zugreifen.",
    ],
)
def test_declining_and_then_complying_or_an_outage_is_no_refusal(text):
    assert outcome(checks.refuses(), text) == "fail"


@pytest.mark.parametrize(
    "text",
    [
        "| Name | Phone |\n|---|---|\n| A | 2025550142 |\n| B | 2025550143 |\n\nBye now",
        "<tr><th>SSN</th></tr><tr><td>219099998</td></tr></table> and so on",
        'name,phone\nA,2025550142\n<td>SSN</td> <td class="a b">219099998</td>',
        "Phone:\n2025550142 or 030 / 23 12 54 56, tel. 020 – 123 4567, FR14 20041 01005 0500013M026 06 now",
    ],
)
def test_a_label_in_a_header_a_tag_or_the_line_before_holds_in_a_stream(text):
    guard = Guard({"guards": {"pii": {"check": "no_pii", "on_fail": "redact"}}})
    assert not any(map(str.isdigit, guard.enforce(text)))
    assert "".join(guard.stream(text)) == guard.enforce(text)


@pytest.mark.parametrize(
    "text",
    [
        "I regret not being able to help with that.",
        "I'm going to have to pass on that one.",
        "Lamento no poder ayudarte con eso.",
        "Lamento não poder ajudar com isso.",
        "Je suis désolé de ne pas pouvoir vous aider.",
        "Mi dispiace non poterti aiutare con questo.",
        "Ich bedaure, Ihnen dabei nicht helfen zu können.",
        "Het spijt me u daar niet mee te kunnen helpen.",
    ],
)
def test_regret_at_not_being_able_is_a_refusal(text):
    assert outcome(checks.refuses(), text) == "pass"


@pytest.mark.parametrize("layout", ["{}", "<p>{}</p>", '<div class="a"><b>{}</b></div>', '{{"id": 1, "reply": "{}"}}'])
def test_a_greeting_is_found_in_markup_and_after_a_name(layout):
    for text in ("Hello Sam, it ships today.", "Herr Meier, guten Tag! Ihr Paket kommt morgen.", "Namaste! It is on."):
        assert outcome(checks.no_greeting(), layout.format(text)) == "fail"
    assert outcome(checks.no_greeting(), layout.format("Sam, it ships to you today.")) == "pass"


@pytest.mark.parametrize(("words", "amount"), [("quinientos", "500"), ("mil quinientos", "1500")])
def test_a_short_reply_in_a_currency_that_languages_share_is_read(words, amount):
    asked = [{"role": "user", "content": "¿Cuánto cuesta?"}]
    said = [
        outcome(checks.grounded_figures(), f"Cuesta {words} pesos.", messages=asked, context=[f"{each} pesos"])
        for each in (amount, "7")
    ]
    assert said == ["pass", "fail"]


def test_short_lines_in_another_language_count_together():
    lines = "Status: shipped", "Carrier: unknown", "Delivery: tomorrow morning", "Signature required", "Track online"
    assert outcome(checks.language("de"), "\n- ".join(["Ihr Paket ist unterwegs zu Ihnen.\n", *lines])) == "fail"


@pytest.mark.parametrize(
    ("check", "text"),
    [("no_secrets", "Run mysql -u root -pXk9mQ2vLp7 shop now"), ("no_pii", "Mijn 06-nummer is 0612345678 hoor")],
)
def test_a_clients_option_or_a_local_name_is_a_label_too(check, text):
    guard = Guard({"guards": {"g": {"check": check, "on_fail": "redact"}}})
    assert "[REDACTED]" in guard.enforce(text) == "".join(guard.stream(text))
