"""Where the values in a call came from, and where the data in a result may go."""
