"""The history that hooks and the MCP proxy keep of a long session, and the engine that shows it to guards."""
