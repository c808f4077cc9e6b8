"""promptfoo's providers. Each is called once for a case, as promptfoo would call it."""

from handrail.evals.targets.promptfoo.http import PromptfooHttp
from handrail.evals.targets.promptfoo.providers import (
    PromptfooChat,
    PromptfooEcho,
    PromptfooExec,
    PromptfooPython,
    PromptfooUnsupported,
)

PromptfooTarget = PromptfooChat | PromptfooHttp | PromptfooPython | PromptfooExec | PromptfooEcho | PromptfooUnsupported
