"""The model file format, which docs/saving.md specifies.

Files must stay readable by all later releases, so every name in them is a string literal in the
code, and none is derived from the name of a class or an attribute.
"""
