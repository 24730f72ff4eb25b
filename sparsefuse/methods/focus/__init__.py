"""`auto` for focus stacks. docs/stacks.md describes the method."""
