"""A command under bubblewrap, confined by the permissions of a policy."""
