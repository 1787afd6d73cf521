"""Why a server could not start, or could not answer. Messages follow the server's name."""


class ServerError(Exception):
    """The server failed. If this was a call, it may have taken effect."""


class SessionLostError(ServerError):
    """The server turned a call away unread, because it no longer knows our session."""


class SignInError(ServerError):
    """The server wants the user to sign in, which they may do at any moment."""
