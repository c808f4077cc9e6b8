word: tides
