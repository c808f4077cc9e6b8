"""A guarding proxy for MCP servers. It works on raw JSON-RPC, so what it does not know is checked and passed on."""
