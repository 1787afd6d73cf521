"""Children in checkouts of their own, and the way back for their changes.

The user's repository is only read, but for `apply`. All that we make is under the state directory.

- Out: `trees` reads the user's files, and `origin` makes each `worktree` from them, with a
  `git_directory` and the `dependencies` of its own.
- Kept: `store` has each child's record, `capture` fills it, and `objects` has its commits.
- Back: `combining` merges children in turn, `landing` and `transaction` write the files, or
  `branching` the commits. `resolving` gives a conflict back, and `applying` puts those together.
"""
