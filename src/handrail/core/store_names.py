"""What a store is called on disk. The guard and the observers must know one when they see it, and import no store."""

DEFAULT_STORE = ".handrail"
DATABASE = "store.sqlite"
