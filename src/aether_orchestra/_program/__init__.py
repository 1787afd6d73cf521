"""What a program brings in code: agents, tools, models and a runner.

Their authors see a narrow `Context`. Adapters make the engine's seams of them, and run them where
they belong.
"""
