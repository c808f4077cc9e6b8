"""Trials in a workspace, where what happened is read from the files and not from anybody's word."""
