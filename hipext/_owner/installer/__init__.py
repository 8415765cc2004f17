"""The user's own pip or uv. It is asked what to install and made to lay that out aside, and never changes anything."""
