-- The index for resource search. It is derived from the state backups: if both tables are emptied, the workers fill
-- them again.

-- For each state, the newest backup that has been read.
CREATE TABLE indexed_states (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    repo_id   bigint NOT NULL REFERENCES repos,
    state_key text NOT NULL,
    -- `runs.seq` of the apply that left the backup.
    seq       bigint NOT NULL,
    taken_at  timestamptz NOT NULL,
    UNIQUE (repo_id, state_key)
);

CREATE TABLE resources (
    state_id    bigint NOT NULL REFERENCES indexed_states ON DELETE CASCADE,
    -- A keyed hash of the address and the attributes, which shows whether the resource differs in the next backup.
    digest      text COLLATE "C" NOT NULL,
    address     text COLLATE "C" NOT NULL,
    type        text NOT NULL,
    name        text NOT NULL,
    -- Null if the resource has none, or if it is sensitive.
    cloud_id    text COLLATE "C",
    -- What a search reads, in lower case. `lower_names` has a line break before and after each name.
    lower_names text COLLATE "C" NOT NULL,
    lower_id    text COLLATE "C",
    -- The change that last touched the resource, and when. Null if that is not known.
    change_id   bigint REFERENCES changes,
    touched_at  timestamptz CHECK ((touched_at IS NULL) = (change_id IS NULL)),
    -- A later backup of another state in the repository has the same resource.
    taken_over  boolean NOT NULL DEFAULT false,
    PRIMARY KEY (state_id, digest)
);
CREATE INDEX resources_by_identity ON resources (coalesce(cloud_id, digest));

-- Copied out of `record`, which is too large for a search to read for every layer.
ALTER TABLE layers ADD standing text NOT NULL GENERATED ALWAYS AS (
    CASE WHEN record -> 'presence' ? 'retired' THEN 'retired'
         WHEN record -> 'presence' ? 'absent' AND record -> 'live' = '"nothing"' THEN 'destroyed'
         ELSE 'managed' END) STORED;

-- A destroyed layer has no resources, even if its destroy left no backup. A retired layer keeps those that are not
-- `taken_over`, as all are after a move to another backend.
CREATE VIEW live_states AS
    SELECT indexed_states.*, name AS layer, environment, standing = 'retired' AS is_retired
    FROM indexed_states JOIN layers USING (repo_id, state_key) WHERE standing <> 'destroyed';

-- Whether an apply with this outcome got as far as the engine's work. Null while the apply has not ended.
CREATE FUNCTION may_have_changed_state(outcome jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT outcome ->> 'kind' NOT IN ('stale', 'withdrawn')
       AND coalesce(outcome ->> 'cause', '') NOT IN ('setup', 'state_locked')
$$;

CREATE INDEX applies_by_state ON runs (repo_id, state_key, seq) WHERE kind = 'apply';

CREATE TRIGGER earlier_versions_are_refused AFTER INSERT OR UPDATE OR DELETE ON indexed_states
    FOR EACH STATEMENT WHEN (NOT is_current_version()) EXECUTE FUNCTION refuse_earlier_version();
CREATE TRIGGER earlier_versions_are_refused AFTER INSERT OR UPDATE OR DELETE ON resources
    FOR EACH STATEMENT WHEN (NOT is_current_version()) EXECUTE FUNCTION refuse_earlier_version();
