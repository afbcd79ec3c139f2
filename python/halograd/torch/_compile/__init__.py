"""From PyTorch code to compiled programs. docs/architecture.md lists the passes."""
