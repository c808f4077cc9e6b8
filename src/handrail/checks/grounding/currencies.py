"""Currencies' signs and codes, and which of them can mean the same money."""

import re

Currency = tuple[str, ...]
"""From the vaguest name to the one that was given: `("$", "dollar", "USD")`. Two fit if one begins with the other."""

UNNAMED: Currency = ()

_FAMILIES = {
    "$": "dollar peso BRL",
    "dollar": "USD CAD AUD NZD SGD HKD TWD",
    "peso": "MXN ARS CLP COP UYU",
    "¥": "JPY CNY",
    "krone": "SEK NOK DKK ISK",
}
_FAMILY_OF = {member: family for family, members in _FAMILIES.items() for member in members.split()}
_OTHERS = "EUR GBP CHF INR KRW RUB UAH PLN CZK HUF RON TRY ILS AED SAR EGP ZAR NGN KES THB VND IDR MYR PHP PKR PEN"
CODES = (*filter(str.isupper, _FAMILY_OF), *_OTHERS.split())
_ALSO_WORDS = {"ARS", "COP", "RUB", "RON", "TRY", "SAR", "PEN", "PHP", "KES", "ILS", "HUF", "ISK", "CLP"}

_SIGNS = dict(
    pair.split("=")
    for pair in ["€=EUR", "£=GBP", "₹=INR", "₩=KRW", "₽=RUB", "₴=UAH", "₺=TRY", "₪=ILS", "₦=NGN", "₱=PHP", "฿=THB"]
)
_SIGNS |= {"₫": "VND", "JP¥": "JPY", "CN¥": "CNY"}
_DOLLARS = "US=USD U=USD CA=CAD C=CAD AU=AUD A=AUD NZ=NZD S=SGD HK=HKD NT=TWD MX=MXN R=BRL"
_SIGNS |= dict(pair.replace("=", "$=").split("=") for pair in _DOLLARS.split())

SYMBOL = "[$£¥฿֏₠-₿]"
SIGN = rf"(?: (?<![a-z]) (?-i: {'|'.join(re.escape(sign) for sign in _SIGNS if len(sign) > 1)} ) | {SYMBOL} )"
CODE = f"(?: {'|'.join(code for code in CODES if code not in _ALSO_WORDS)} | (?-i: {'|'.join(sorted(_ALSO_WORDS))} ) )"


def currency(name: str) -> Currency:
    """What a sign, a code or the name of a family stands for."""
    name = _SIGNS.get(name, name.upper() if name.upper() in CODES else name)
    return (*currency(_FAMILY_OF[name]), name) if name in _FAMILY_OF else (name,)
