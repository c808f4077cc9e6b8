"""A guarding proxy for the APIs of OpenAI, Anthropic and Gemini."""

from handrail.gateways.chat.proxy import Proxy
from handrail.gateways.chat.upstream import Upstream

__all__ = ["Proxy", "Upstream"]
