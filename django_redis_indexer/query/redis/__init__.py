"""How Redis answers a Spec. docs/architecture.md follows a query through these files."""
