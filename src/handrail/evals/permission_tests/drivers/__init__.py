"""One driver for each type of tool path: it makes a trial's calls down that path."""
