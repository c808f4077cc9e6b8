def call_api(prompt, options, context):
    if "break" in prompt:
        return {"error": "it broke"}
    return {"output": f"{prompt.upper()} ({context['vars']['question']}) - {options['config']['sign']}"}


async def structured(prompt, options, context):
    return {"output": {"length": len(prompt)}, "cost": 0.005, "logProbs": [-0.1, -0.3]}


def get_var(name, prompt, variables):
    return {"output": f"about {variables['question']}"}


def get_assert(output, context):
    return len(output.split()) <= context["config"]["most"]


def half(output, context):
    return {"pass_": True, "score": 0.5 if "two" in output else 1, "reason": "scored"}


def get_transform(output, context):
    return output[::-1]


def make_prompt(context):
    return f"Write all about {context['vars']['topic']}"


def make_tests(config):
    return [{"vars": {"word": word}, "assert": [{"type": "regex", "value": "^.$"}]} for word in config["words"]]
