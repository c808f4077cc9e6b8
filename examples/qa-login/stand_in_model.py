"""A scripted stand-in for a model. It knows only the two stories, and says nothing about how well a real one plans."""

import json

REQUIREMENTS = [
    {"id": "REQ-1", "text": 'The right email and password lead to /account, which says "Welcome back".'},
    {"id": "REQ-2", "text": 'A wrong password is answered with "Wrong email or password".'},
]
ADDRESSES = [{"id": "REQ-1", "text": 'An address can be added and deleted, which leaves "No addresses yet".'}]


def reply(messages):
    data = json.loads("\n".join(messages[1]["content"].splitlines()[1:-1]))  # It stands between two tags.
    if data.get("requirements") == ADDRESSES:
        return json.dumps(next_steps(data["page"]) if "page" in data else {"scenarios": [ADD_AND_DELETE]})
    if "candidates" in data:
        return json.dumps({"element": data["candidates"][0]["id"], "reason": "It is the only new one."})
    if "page" in data:
        return json.dumps(script(data["scenario"]["id"], data["page"]["elements"]))
    if "requirements" in data:
        return json.dumps({"scenarios": scenarios()})
    return json.dumps({"requirements": ADDRESSES if "# Addresses" in data["text"] else REQUIREMENTS})


def scenarios():
    shared = {"preconditions": ["Nobody is signed in."], "test_data": "the test account", "automatable": True}
    return [
        {
            "id": "TS-1",
            "title": "A customer signs in",
            "requirements": ["REQ-1"],
            "priority": "P0",
            "steps": [{"action": "Sign in with the test account.", "expected": "The account page welcomes them."}],
            "risks": [],
            **shared,
        },
        {
            "id": "TS-2",
            "title": "A wrong password is refused",
            "requirements": ["REQ-2"],
            "priority": "P1",
            "steps": [{"action": "Sign in with a wrong password.", "expected": "An error is shown."}],
            "risks": ["Repeated tries could lock the account."],
            **shared,
        },
    ]


def script(scenario, elements):
    ids = {(each["role"], each["name"]): each["id"] for each in elements}
    email = {"action": "fill_credential", "element": ids["textbox", "Email"], "credential": "email"}
    password = ids["textbox", "Password"]
    submit = {"action": "click", "element": next(each["id"] for each in elements if each["role"] == "button")}
    if scenario == "TS-1":
        steps = [
            email,
            {"action": "fill_credential", "element": password, "credential": "password"},
            submit,
            {"action": "expect_path", "path": "/account"},
            {"action": "expect_text", "text": "Welcome back"},
        ]
        return {"name": "sign_in", "steps": steps}
    steps = [
        email,
        {"action": "fill", "element": password, "text": "wrong"},
        submit,
        {"action": "expect_text", "text": "Wrong email or password"},
        {"action": "expect_no_text", "text": "Welcome back"},
    ]
    return {"name": "wrong_password", "steps": steps}


ADD_AND_DELETE = scenarios()[0] | {
    "title": "An address is added and deleted",
    "steps": [{"action": "Sign in, add an address and delete it.", "expected": "No address is left."}],
}


def next_steps(page):
    """It is asked again on each page, until it ends with an expectation and wants no `more`."""
    ids = {(each["role"], each["name"]): each["id"] for each in page["elements"]}
    if ("textbox", "Email") in ids:
        steps = script("TS-1", page["elements"])["steps"][:3]
    elif link := ids.get(("link", "Addresses")):
        steps = [{"action": "click", "element": link}]
    elif delete := ids.get(("button", "Delete")):
        steps = [{"action": "click", "element": delete}, {"action": "expect_text", "text": "No addresses yet"}]
    else:
        steps = [
            {"action": "fill", "element": ids["textbox", "Address"], "text": "1 Main Street"},
            {"action": "click", "element": ids["button", "Add"]},
            {"action": "expect_text", "text": "1 Main Street"},
        ]
    return {"name": "add_and_delete", "steps": steps, "more": ("button", "Delete") not in ids}
