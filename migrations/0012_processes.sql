-- The processes that are running, so that all of them go by the same `rules` and `emergency` of TERRACE_CONFIG.

CREATE TABLE processes (
    id           uuid PRIMARY KEY,
    -- How people can find the process: its role, machine and file.
    description  text NOT NULL,
    -- A keyed hash of the process's rules, and the rules themselves, encrypted since an `env` rule may hold a secret.
    rules_digest text NOT NULL,
    sealed_rules bytea NOT NULL,
    -- True once the process takes no more work, and only lets its applies finish.
    stopping     boolean NOT NULL,
    started_at   timestamptz NOT NULL DEFAULT now(),
    alive_until  timestamptz NOT NULL
);

-- Processes lock this row whenever they renew their own, so only one at a time can put its rules in force.
CREATE TABLE agreement (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- The digest of the processes that take work.
    in_force text NOT NULL DEFAULT '',
    -- The digests of all processes, sorted, as they were when the open changes were last made due.
    running  text[] NOT NULL DEFAULT '{}'
);
INSERT INTO agreement DEFAULT VALUES;

CREATE TRIGGER earlier_versions_are_refused AFTER INSERT OR UPDATE OR DELETE ON processes
    FOR EACH STATEMENT WHEN (NOT is_current_version()) EXECUTE FUNCTION refuse_earlier_version();
CREATE TRIGGER earlier_versions_are_refused AFTER INSERT OR UPDATE OR DELETE ON agreement
    FOR EACH STATEMENT WHEN (NOT is_current_version()) EXECUTE FUNCTION refuse_earlier_version();
