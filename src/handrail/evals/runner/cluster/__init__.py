"""Running trials on a Ray cluster. The driver plans and stores, and a worker only ever tries a case."""
