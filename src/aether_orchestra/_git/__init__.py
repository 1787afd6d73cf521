"""Children in git worktrees of their own, and the way back for their changes.

`trees`, `merging` and `landing` are plain functions of a repository and commits. `store` keeps
what outlives a process, and `applying` puts the two together.
"""
