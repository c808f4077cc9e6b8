"""A place between the Agents SDK's run loop and its model, for which the SDK has no extension point.

Its guardrails can neither rewrite text nor hold back a stream, and `RunConfig(model=...)` passes by a wrapper in
`agent.model`. So the wrapper goes where the loop picks the model. That is internal, so it is tried out first.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cache
from typing import Any, NoReturn, cast

import agents
from agents import Agent, Model, ModelResponse, OpenAIResponsesModel, RunConfig, Runner
from agents.run_internal import run_loop
from agents.run_internal.turn_preparation import get_model

from handrail.frameworks.targets import is_in_trial

FINISH_REASON = "_handrail_finish_reason"
"""The attribute in which a response has it, in a trial."""


class Intercepted(Agent[Any]):
    """An agent that has a say in its model. Any other gets its model as ever."""

    def wrap_model(self, model: Model, run_config: RunConfig) -> Model:
        raise NotImplementedError


@cache
def intercept_models() -> None:
    run_loop.get_model = _model_for


@cache
def _try_out() -> None:
    """Not before the first run, since any run fixes the SDK's settings for tracing."""
    with ThreadPoolExecutor(1) as thread:  # The caller may be in an event loop.
        for run in (_run_whole, _run_streamed):
            thread.submit(asyncio.run, _require_interception(run)).result()


def require_in_place() -> None:
    if run_loop.get_model is not _model_for:
        raise RuntimeError("Other code has replaced the Agents SDK's run_loop.get_model, where the guard stood.")
    _try_out()


def refuse_version(change: str) -> NoReturn:
    raise RuntimeError(
        f"Handrail cannot guard this version of the Agents SDK, {agents.__version__}, which {change}. "
        "Install openai-agents 0.28, or point the model's client at `handrail serve`."
    )


def _model_for(agent: Agent[Any], run_config: RunConfig) -> Model:
    model = get_model(agent, run_config)
    if is_in_trial() and hasattr(model, "_fetch_response") and not isinstance(model, OpenAIResponsesModel):
        model = cast(Model, _ChatModel(model))
    return agent.wrap_model(model, run_config) if isinstance(agent, Intercepted) else model


class ModelWrapper:
    def __init__(self, model: Model) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


class _ChatModel(ModelWrapper):
    """The SDK's models for chat completions drop the finish reason, and call every reply completed."""

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        model, fetched = cast(Any, copy(self._model)), []

        async def fetch(*args: Any, **kwargs: Any) -> Any:
            fetched.append(await self._fetch_response(*args, **kwargs))
            return fetched[-1]

        model._fetch_response = fetch
        response: ModelResponse = await model.get_response(*args, **kwargs)
        for completion in fetched[-1:]:
            setattr(response, FINISH_REASON, completion.choices[0].finish_reason)
        return response


class _Reached(Exception):
    pass


class _DeadEnd(Model):
    """It asks no provider, and only says that it was reached."""

    def get_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Reached(self)

    def stream_response(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Reached(self)


_WRAPPER = _DeadEnd()


class _Probe(Intercepted):
    def wrap_model(self, model: Model, run_config: RunConfig) -> Model:
        return _WRAPPER


async def _require_interception(run: Callable[[Agent[Any], RunConfig], Awaitable[None]]) -> None:
    try:
        await run(_Probe("handrail"), RunConfig(model=_DeadEnd(), tracing_disabled=True))
    except _Reached as reached:
        if reached.args[0] is _WRAPPER:
            return
    refuse_version("picks its model in another way")


async def _run_whole(agent: Agent[Any], config: RunConfig) -> None:
    await Runner.run(agent, "", run_config=config)


async def _run_streamed(agent: Agent[Any], config: RunConfig) -> None:
    async for _ in Runner.run_streamed(agent, "", run_config=config).stream_events():
        pass
