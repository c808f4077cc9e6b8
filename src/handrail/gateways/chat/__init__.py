"""A guarding proxy for the APIs of OpenAI, Anthropic and Gemini."""

from handrail.gateways.chat.proxy import Proxy, listening, serve_until_stopped
from handrail.gateways.chat.upstream import Upstream

__all__ = ["Proxy", "Upstream", "listening", "serve_until_stopped"]
