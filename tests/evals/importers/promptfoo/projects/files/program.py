import json
import sys

word, prompt, options, context = sys.argv[1:]
if prompt == "fail":
    sys.exit("it failed")
print("", "|".join([word, prompt, json.loads(options)["config"]["sign"], json.loads(context)["vars"]["text"]]))
