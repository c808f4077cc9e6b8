"""The tables of `schema.py` that replicas share, for PostgreSQL. A released step is never edited: add another."""

_APPEND_ONLY = "receipts approvals approval_answers approval_uses approval_waits pinned_servers pins"

MIGRATIONS = [
    r"""
    CREATE TABLE format (version integer NOT NULL);
    INSERT INTO format VALUES (0);
    CREATE TABLE hash_key AS SELECT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) AS value;

    -- SQLite's function, for a key at the top. PostgreSQL reads no JSON with a NUL or half a surrogate pair in it.
    -- Its cost keeps the planner from calling it on every row of a table that it has no statistics for.
    CREATE FUNCTION json_extract(record text, path text) RETURNS text LANGUAGE plpgsql IMMUTABLE COST 1000 AS $$
        DECLARE pattern text := $r$(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f]..)$r$;
        BEGIN RETURN regexp_replace(record, pattern, $r$\1$r$, 'g')::json ->> substr(path, 3); END
    $$;
    CREATE TABLE receipts (
        number bigint PRIMARY KEY,
        time text COLLATE "C" NOT NULL,
        kind text NOT NULL,
        record text NOT NULL,
        hash text NOT NULL
    );
    CREATE INDEX endings_by_receipt ON receipts (json_extract(record, '$.receipt'));
    CREATE TABLE last_receipt AS SELECT 0::bigint AS number;
    CREATE FUNCTION note_receipt() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN UPDATE handrail.last_receipt SET number = greatest(number, NEW.number); RETURN NULL; END
    $$;
    CREATE TRIGGER note_receipt AFTER INSERT ON receipts FOR EACH ROW EXECUTE FUNCTION note_receipt();

    CREATE TABLE approvals (
        id text PRIMARY KEY,
        subject text NOT NULL,
        asked float8 NOT NULL,
        expires float8 NOT NULL,
        record text NOT NULL
    );
    CREATE INDEX approvals_by_subject ON approvals (subject);
    CREATE INDEX approvals_by_expiry ON approvals (expires);
    CREATE TABLE approval_answers (
        approval text PRIMARY KEY REFERENCES approvals,
        approved integer NOT NULL,
        author text NOT NULL,
        note text NOT NULL,
        time float8 NOT NULL
    );
    CREATE TABLE approval_uses (approval text PRIMARY KEY REFERENCES approvals, time float8 NOT NULL);
    CREATE TABLE approval_waits (
        number bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        approval text NOT NULL REFERENCES approvals,
        retry integer NOT NULL,
        time float8 NOT NULL
    );
    CREATE INDEX waits_by_approval ON approval_waits (approval);
    CREATE TABLE approval_leases (
        waiter text PRIMARY KEY,
        approval text NOT NULL REFERENCES approvals ON DELETE CASCADE,
        expires float8 NOT NULL
    );
    CREATE INDEX leases_by_approval ON approval_leases (approval);
    CREATE TABLE approval_copies (
        approval text PRIMARY KEY REFERENCES approvals ON DELETE CASCADE,
        record text NOT NULL
    );

    CREATE TABLE caller_calls (
        number bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        caller text NOT NULL,
        tool text NOT NULL,
        time float8 NOT NULL,
        failed integer NOT NULL
    );
    CREATE INDEX latest_by_caller ON caller_calls (caller, number);
    CREATE INDEX calls_by_caller ON caller_calls (caller, time);
    CREATE TABLE limit_windows (tool text NOT NULL, seconds float8 NOT NULL, PRIMARY KEY (tool, seconds));

    CREATE TABLE pinned_servers (server text PRIMARY KEY, time float8 NOT NULL);
    CREATE TABLE pins (
        number bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        server text NOT NULL REFERENCES pinned_servers,
        tool text NOT NULL,
        digest text NOT NULL,
        definition text NOT NULL,
        time float8 NOT NULL
    );
    CREATE INDEX pins_by_tool ON pins (server, tool);

    CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            IF TG_OP = 'DELETE' AND current_setting('handrail.pruning', true) = 'on' THEN RETURN NULL; END IF;
            RAISE '% are appended, never changed', TG_TABLE_NAME;
        END
    $$;
    """
    + "".join(
        f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION refuse_change();"
        for table in _APPEND_ONLY.split()
    )
]
