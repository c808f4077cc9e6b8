"""The gateways, which enforce a policy on an agent's traffic: proxies, hooks and a sandbox."""
