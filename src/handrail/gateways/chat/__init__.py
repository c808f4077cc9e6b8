"""A guarding proxy for OpenAI's chat completions and Anthropic's messages."""

from handrail.gateways.chat.proxy import Proxy, listening, serve_until_stopped
from handrail.gateways.chat.upstream import Upstream

__all__ = ["Proxy", "Upstream", "listening", "serve_until_stopped"]
