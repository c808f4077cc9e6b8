import datetime
from decimal import Decimal

import pytest

from handrail import InputError, Verdict, check
from handrail.core.identity import fingerprint, repeatable


@check
def in_stock(reply, catalogue):
    return Verdict.passed("It is.")


def test_what_release_0_1_0_could_hash_keeps_its_fingerprint():
    value = ["café", 1.5, None, b"\xff", {"day": datetime.date(2020, 1, 2), 3: Decimal("1.10")}, (True,)]
    assert fingerprint(value) == "e9a17a482c26f03d"


def test_file_names_that_are_not_utf8_are_told_apart():
    assert fingerprint(["caf\udce9"]) != fingerprint(["caf\udce8"])


@pytest.mark.parametrize("catalogue", [object(), {"shop": [object()]}])
def test_a_parameter_that_cannot_be_written_as_json_is_refused_where_the_check_is_made(catalogue):
    with pytest.raises(InputError, match=r"^in_stock has a value of type object, which cannot be written as JSON"):
        in_stock(catalogue=catalogue)


def test_a_generator_is_refused_since_the_check_would_find_it_empty():
    with pytest.raises(InputError, match="in_stock has an iterator"):
        in_stock(catalogue=(name for name in ["tea"]))


def test_a_set_of_texts_has_one_hash_whatever_its_order():
    class Backwards(set):
        def __iter__(self):
            return iter(sorted(super().__iter__(), reverse=True))

    names = {f"item {number}" for number in range(20)}
    assert fingerprint(repeatable({"shop": [names]})) == fingerprint(repeatable({"shop": [Backwards(names)]}))
    assert in_stock(catalogue=names).hash == in_stock(catalogue=sorted(names, key=fingerprint)).hash
    assert fingerprint(repeatable({500, 404, 400})) == fingerprint({500, 404, 400})


def test_a_default_in_the_checks_own_code_may_be_anything():
    @check
    def known(reply, look_up=str.isalpha):
        return Verdict.passed("It is.")

    assert known().hash == known().hash
