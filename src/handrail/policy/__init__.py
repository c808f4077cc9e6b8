"""From a policy to decisions on live traffic."""
