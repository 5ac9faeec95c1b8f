"""The attacks that test a model's privacy, and the audit that runs them."""
