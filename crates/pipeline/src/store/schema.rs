//! The tables. A migration is never edited once released: a change is a new one at the end.

pub(super) const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE pipelines (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        status TEXT NOT NULL,
        -- While paused, the status that resuming returns to.
        held TEXT,
        finished INTEGER NOT NULL,
        reason TEXT NOT NULL,
        contract TEXT NOT NULL,
        address TEXT,
        submitted_by TEXT NOT NULL,
        idempotency_key TEXT,
        request_hash TEXT NOT NULL,
        created_at TEXT NOT NULL,
        updated_at TEXT NOT NULL,
        UNIQUE (submitted_by, idempotency_key)
    );
    CREATE INDEX pipelines_by_status ON pipelines (status, seq);
    CREATE INDEX pipelines_unfinished ON pipelines (seq) WHERE NOT finished;

    -- What each step made, as JSON. The parts that are there say where a pipeline resumes.
    CREATE TABLE parts (
        pipeline TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
        name TEXT NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (pipeline, name)
    );
    CREATE INDEX parts_by_name ON parts (name);

    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        pipeline TEXT NOT NULL REFERENCES pipelines (id) ON DELETE CASCADE,
        id INTEGER NOT NULL,
        json TEXT NOT NULL,
        UNIQUE (pipeline, id)
    );

    CREATE TABLE audit (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at TEXT NOT NULL,
        actor TEXT NOT NULL,
        action TEXT NOT NULL,
        pipeline TEXT,
        detail TEXT NOT NULL
    );
    CREATE TRIGGER audit_is_not_updated BEFORE UPDATE ON audit
        BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
    CREATE TRIGGER audit_is_not_deleted BEFORE DELETE ON audit
        BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
",
    crate::integrations::TABLES,
];
