"""The process that goes between a command and its compiler, for lean and precompiled headers and to edit the IR.

The commands stay as they are, and the helper runs underneath ccache. So a cache hit costs none of its work.
"""
