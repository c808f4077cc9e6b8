"""The agents under test."""

from functools import partial
from typing import Annotated

from pydantic import PlainValidator, SerializeAsAny

from handrail.core.settings import of_its_type
from handrail.evals.targets.base import BaseTarget
from handrail.evals.targets.chat import ChatTarget
from handrail.evals.targets.command import CommandTarget
from handrail.evals.targets.http import HttpTarget
from handrail.evals.targets.promptfoo import PromptfooTarget
from handrail.evals.targets.python import PythonTarget
from handrail.evals.targets.scripted import ScriptedTarget

_AnyKind = ChatTarget | HttpTarget | PythonTarget | CommandTarget | ScriptedTarget | PromptfooTarget


Target = Annotated[
    SerializeAsAny[BaseTarget], PlainValidator(partial(of_its_type, _AnyKind), json_schema_input_type=_AnyKind)
]
"""A setting that describes an agent under test."""
