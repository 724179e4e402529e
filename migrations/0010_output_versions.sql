-- Converts what the policy has stored, for two reasons. Each phase of a layer now holds its own data. And changed outputs
-- are no longer an event that is passed on: each state has a version of its outputs, and each baseline and plan has the
-- versions that it read.
--
-- Versions start at 0. They start at 1 where a change that is still going on has changed the outputs, and so has
-- everything that is known to have read those. So nothing becomes stale here that was not.

-- Outputs that have changed.

-- Applies that ended while their change was stopped, for example by broken rules. No reader has heard of these.
CREATE TEMPORARY TABLE unfollowed_applies ON COMMIT DROP AS
SELECT changes.id AS change_id, repo_id, apply ->> 'state' AS state_key, apply -> 'new_outputs' = 'true' AS new_outputs
FROM changes, jsonb_array_elements(state -> 'aftermaths') AS apply;

CREATE TEMPORARY TABLE change_layers ON COMMIT DROP AS
SELECT changes.id AS change_id, repo_id, key, active, item ->> 'state' AS state_key, item
FROM changes, jsonb_each(state -> 'items') AS items (name, item);

-- The states at version 1. A pull request that is not merged takes in stale readers only while it holds the writer's lock.
CREATE TEMPORARY TABLE writers ON COMMIT DROP AS
SELECT DISTINCT ON (repo_id, state_key) repo_id, state_key, (record ->> 'generation')::bigint AS generation,
       CASE WHEN state ->> 'stage' NOT IN ('open', 'closed') OR locked_by = key
           THEN jsonb_build_object('change', key, 'branch', state -> 'branch') END AS changed_by
FROM (
    SELECT change_id, repo_id, state_key FROM unfollowed_applies WHERE new_outputs
    UNION
    SELECT change_id, repo_id, state_key FROM change_layers JOIN layers USING (repo_id, state_key)
    WHERE active AND record #>> '{last_apply,change}' = key
      AND item #> '{plan,used}' = 'true' AND item #> '{plan,summary,counts,outputs}' <> '0'
) AS applies JOIN layers USING (repo_id, state_key) JOIN (SELECT id, key, state FROM changes) AS changes ON id = change_id
ORDER BY repo_id, state_key, change_id DESC;

-- The versions that a plan has read. It recorded the generations of its predecessors, which tell whether it came after
-- their last applies. Readers in a circle are no predecessors, so their plans count as having read version 0.
CREATE FUNCTION pg_temp.outputs_read(repo bigint, footing jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT coalesce(jsonb_object_agg(state_key, 1), '{}') FROM writers
    WHERE repo_id = repo AND (footing #>> ARRAY['generations', state_key])::bigint >= generation
$$;

-- Which states a layer reads is found only when its repository is next read, and a read that is found then starts at the
-- current version. So each baseline that may be behind gets its version 0 now, and drops it again if it has no such read.
CREATE TEMPORARY TABLE unseen_outputs ON COMMIT DROP AS
SELECT repo_id, reader, jsonb_object_agg(writer, 0) AS outputs_read FROM (
    -- No layer has seen the outputs of an apply that is still running, or that ended while its change was stopped.
    SELECT repo_id, layers.state_key AS reader, writer FROM layers JOIN (
        SELECT repo_id, state_key FROM unfollowed_applies WHERE new_outputs
        UNION
        SELECT repo_id, apply ->> 'state' FROM changes, jsonb_array_elements(state -> 'applies') AS apply
    ) AS unseen (repo_id, writer) USING (repo_id)
    UNION
    -- A pull request holds a layer that it applied before the writer's last apply.
    SELECT repo_id, readers.state_key, writers.state_key
    FROM change_layers AS readers JOIN layers USING (repo_id, state_key) JOIN writers USING (repo_id)
    WHERE locked_by = key AND item -> 'phase' ? 'applied' AND writers.state_key <> readers.state_key
      AND NOT pg_temp.outputs_read(repo_id, item #> '{phase,applied}') ? writers.state_key
) AS behind GROUP BY repo_id, reader;

-- Readers whose running apply rests on outputs that have changed since. Which outputs was not stored, so what is
-- deployed of these layers counts as uncertain, which has them planned again as the release would have.
CREATE TEMPORARY TABLE overtaken_readers ON COMMIT DROP AS
SELECT repo_id, state_key FROM layers WHERE record -> 'reads_moved' = 'true';

-- Helpers, which last only for this session.

CREATE FUNCTION pg_temp.rename_key(value jsonb, old text, new text) RETURNS jsonb LANGUAGE sql AS $$
    SELECT value - old || jsonb_build_object(new, value -> old)
$$;

-- `Inputs::digest`: SHA-256 over each file's path, kind and id, each preceded by its length.
CREATE FUNCTION pg_temp.inputs_digest(inputs jsonb) RETURNS text LANGUAGE sql AS $$
    SELECT (
    SELECT encode(sha256(coalesce(string_agg(int8send(length(bytes)) || bytes, '' ORDER BY path COLLATE "C", position), '')), 'hex')
    FROM jsonb_each(inputs) AS files (path, entry),
         unnest(ARRAY[
             path,
             CASE WHEN jsonb_typeof(entry -> 'kind') = 'object' THEN 'link' ELSE coalesce(entry ->> 'kind', 'file') END,
             entry ->> 'oid'
         ]) WITH ORDINALITY AS parts (part, position),
         convert_to(part, 'UTF8') AS bytes
)
$$;

CREATE FUNCTION pg_temp.basis(repo bigint, footing jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT footing || jsonb_build_object('outputs_read', pg_temp.outputs_read(repo, footing))
$$;

-- A layer's new phase. `item` is the layer as it was stored, and `successor` is who is taken to have superseded it.
CREATE FUNCTION pg_temp.phase(repo bigint, old jsonb, item jsonb, successor jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    kind text := old #>> '{}';
    data jsonb;
BEGIN
    IF jsonb_typeof(old) = 'object' THEN
        SELECT key, value INTO kind, data FROM jsonb_each(old);
    END IF;
    IF kind = 'cancelled' THEN
        RETURN old;
    END IF;
    RETURN jsonb_build_object(replace(kind, 'spent', 'apply_unsuccessful'), CASE kind
        WHEN 'unplanned' THEN jsonb_build_object('renewal', item -> 'renewal')
        WHEN 'outdated' THEN jsonb_build_object('renewal', coalesce(item ->> 'renewal', 'state_moved'))
        WHEN 'planning' THEN jsonb_build_object(
            'run', jsonb_build_object('id', data -> 'run', 'basis', pg_temp.basis(repo, data -> 'footing'),
                'options', data -> 'options', 'source', data -> 'source', 'priority', data -> 'priority'),
            'renewal', item -> 'renewal',
            'shown_meanwhile', CASE WHEN data -> 'shown_as' <> 'null' THEN pg_temp.phase(repo, data -> 'shown_as', item, successor) END)
        WHEN 'planned' THEN jsonb_build_object(
            'plan', (item -> 'plan') - 'used', 'basis', pg_temp.basis(repo, data), 'renewal', item -> 'renewal')
        WHEN 'failed' THEN jsonb_build_object('basis', pg_temp.basis(repo, data -> 0), 'failure', data -> 1)
        WHEN 'applying' THEN jsonb_build_object('run', item -> 'run', 'basis', pg_temp.basis(repo, data))
        WHEN 'applied' THEN jsonb_build_object('basis', pg_temp.basis(repo, data), 'warnings', item -> 'warnings')
        WHEN 'spent' THEN jsonb_build_object('run', item -> 'run', 'basis', pg_temp.basis(repo, data -> 0), 'outcome', data -> 1)
        WHEN 'settled' THEN '{"generations": {}}'::jsonb
        WHEN 'superseded' THEN jsonb_build_object('by', successor)
    END);
END
$$;

CREATE FUNCTION pg_temp.change_layer(repo bigint, item jsonb, successor jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
    'state', item -> 'state',
    'joined', CASE WHEN item -> 'joined' ? 'reader'
        THEN jsonb_build_object('reader', pg_temp.rename_key(item #> '{joined,reader}', 'on_trial', 'speculative'))
        ELSE item -> 'joined' END,
    'code', jsonb_build_object('inputs', item -> 'code', 'own_part', item -> 'own_part', 'altered_at', item -> 'altered_at'),
    'flags', item -> 'flags',
    'phase', pg_temp.phase(repo, item -> 'phase', item, successor),
    'earlier_plan', CASE WHEN item -> 'plan' <> 'null' AND NOT item -> 'phase' ? 'planned' THEN jsonb_build_object(
        CASE WHEN item #> '{plan,used}' = 'true' THEN 'used' ELSE 'open' END, (item -> 'plan') - 'used') END,
    'request', item -> 'request',
    'history', jsonb_build_object(
        'last_run', item -> 'run', 'why_planned', item -> 'why', 'applied_inputs', item -> 'applied', 'reopenings', 0))
$$;

-- The rows of reports, which some actions hold too, have no keys but their field names, so the text can be searched.
CREATE FUNCTION pg_temp.rename_report_keys(value jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT replace(replace(replace(replace(value::text,
        '"head_sight": ', '"head_publication_key": '),
        '"sight": ', '"publication_key": '),
        '"own_issue": ', '"approval_issue": '),
        '"basis": ', '"rule": ')::jsonb
$$;

-- Changes. These go before the layers, because they look at the layers' old records.

UPDATE changes SET state = jsonb_build_object(
    'seen', CASE WHEN state -> 'stage' <> 'null'
        THEN jsonb_build_object('stage', state -> 'stage', 'branch', state -> 'branch', 'head', state -> 'head') END,
    'started_at', state -> 'started_at',
    'compared_head', state -> 'compared_head',
    -- An active change that is not due, not put off and not stopped was last compared with the tips as they are stored.
    -- A change on a branch can be due, as after an apply that ended during the shutdown, and still have the tip's code.
    'discovered', CASE
        WHEN active AND report -> 'stop' = 'null'
             AND (wanted <= decided AND failures = 0 OR state ->> 'stage' NOT IN ('open', 'closed') AND NOT EXISTS (
                 SELECT FROM jsonb_each(state -> 'items') AS items (name, item)
                      JOIN layers ON (layers.repo_id, state_key) = (changes.repo_id, item ->> 'state')
                 WHERE record -> 'tip' <> item -> 'code'))
             AND standing -> 'tips' ?& ARRAY[state ->> 'branch', standing ->> 'default_branch']
        THEN jsonb_build_object('edition', '3', 'source', jsonb_build_object(
            'base', standing -> 'tips' -> (state ->> 'branch'),
            'head', CASE WHEN state ->> 'stage' = 'open' THEN state -> 'compared_head' END,
            'rules', standing -> 'tips' -> (standing ->> 'default_branch'))) END,
    'layers', (
        SELECT coalesce(jsonb_object_agg(items.name, pg_temp.change_layer(changes.repo_id, item, CASE
            WHEN pending <> key THEN jsonb_build_object('change', pending)
            ELSE jsonb_build_object('commit', coalesce(standing -> 'tips' -> (state ->> 'branch'), state #> '{head,commit}'))
        END)), '{}')
        FROM jsonb_each(state -> 'items') AS items (name, item)
             LEFT JOIN layers ON (layers.repo_id, state_key) = (changes.repo_id, item ->> 'state')),
    'title', state #> '{told,title}',
    'verdicts', state -> 'verdicts',
    'audited_reviews', state #> '{told,reviews}',
    'last_cancel', state -> 'cancelled_by',
    'last_run_request', state -> 'resumed_by',
    'applies', (
        SELECT coalesce(jsonb_agg(apply - 'leaves' || jsonb_build_object('resulting_baseline', CASE
            WHEN apply ->> 'leaves' = 'nothing' THEN '"nothing"'
            WHEN apply ->> 'leaves' = 'part' OR (changes.repo_id, apply ->> 'state') IN (TABLE overtaken_readers)
                THEN '"partial"'
            ELSE jsonb_build_object('full', jsonb_build_object(
                'inputs', apply #> '{leaves,inputs}',
                'digest', pg_temp.inputs_digest(apply #> '{leaves,inputs}'),
                'outputs_read', pg_temp.outputs_read(changes.repo_id, state #> ARRAY['items', apply #>> '{spec,layer}', 'phase', 'applying'])))
        END) ORDER BY position), '[]')
        FROM jsonb_array_elements(state -> 'applies') WITH ORDINALITY AS applies (apply, position)),
    'force_unlocks', state -> 'unlocks',
    'applied_generations', (
        SELECT coalesce(jsonb_object_agg(state_key, record -> 'generation'), '{}')
        FROM unfollowed_applies JOIN layers USING (repo_id, state_key) WHERE change_id = changes.id),
    'unannounced_applies', state -> 'batch',
    'notified', pg_temp.rename_key((state -> 'told') - 'title' - 'reviews', 'own_issues', 'approval_issues'),
    'drift_round', state -> 'drift_round')
FROM repos WHERE repos.id = repo_id AND state IS NOT NULL;

UPDATE changes SET report = '{"automerge": "asked"}' || pg_temp.rename_report_keys(report) WHERE report IS NOT NULL;
UPDATE outbox SET action = pg_temp.rename_report_keys(action);
UPDATE commands SET said = pg_temp.rename_key(pg_temp.rename_key(said, 'comment', 'id'), 'within', 'approval_issue');

-- Layers.

UPDATE layers SET record = jsonb_build_object(
    'name', record -> 'name',
    'environment', record -> 'environment',
    'after', record -> 'after',
    'branch', record -> 'branch',
    'presence', CASE
        WHEN record -> 'retired' = 'true' THEN jsonb_build_object('retired', jsonb_build_object('last_code', record -> 'code'))
        WHEN record -> 'tip' = 'null' THEN jsonb_build_object('absent', jsonb_build_object('last_code', record -> 'code'))
        ELSE jsonb_build_object('on_branch',
            jsonb_build_object('inputs', record -> 'tip', 'reads', '[]'::jsonb, 'handling', 'applied')) END,
    'live', (
        SELECT CASE
            WHEN record -> 'dirty' = 'true' OR (record -> 'busy' = 'null' AND (repo_id, state_key) IN (TABLE overtaken_readers))
                THEN jsonb_build_object('uncertain', baseline)
            WHEN baseline IS NULL THEN '"nothing"'
            ELSE jsonb_build_object('baseline', baseline) END
        FROM (SELECT CASE WHEN record -> 'baseline' <> 'null' THEN jsonb_build_object(
            'inputs', record -> 'baseline',
            'digest', record -> 'baseline_digest',
            'outputs_read', coalesce(
                (SELECT outputs_read FROM unseen_outputs WHERE (repo_id, reader) = (layers.repo_id, layers.state_key)), '{}')
        ) END) AS converted (baseline)),
    'outputs', coalesce((
        SELECT jsonb_build_object('version', 1, 'changed_by', changed_by) FROM writers
        WHERE (writers.repo_id, writers.state_key) = (layers.repo_id, layers.state_key)
    ), '{"version": 0, "changed_by": null}'),
    'generation', record -> 'generation',
    'lock', record -> 'lock',
    'busy', record -> 'busy',
    'pending', record -> 'pending',
    'unapplied', jsonb_build_object(
        'last_commit', record -> 'touched_by',
        'authors', record -> 'authors',
        'earlier_approvals', (
            SELECT coalesce(jsonb_agg(pg_temp.rename_key(terms, 'conditions', 'former_rules') ORDER BY position), '[]')
            FROM jsonb_array_elements(record -> 'earlier_terms') WITH ORDINALITY AS earlier (terms, position)),
        'abandoned_by', record -> 'abandoned_by',
        'suspended', coalesce(record -> 'parked', 'false')),
    'last_apply', record -> 'last_apply',
    'drift', jsonb_build_object('change', record -> 'drift', 'next', record -> 'next_drift', 'round', record -> 'drift_round'));

-- Repositories. Without the hash of the rules that it was read by, each is read anew, which finds its layers' reads.

UPDATE repos SET heard = heard + 1, version = version + 1, standing = standing || jsonb_build_object(
    'platform_rules', NULL,
    'broken', CASE WHEN standing -> 'broken' <> 'null' THEN
        pg_temp.rename_key(pg_temp.rename_key(standing -> 'broken', 'elsewhere', 'other_branch'), 'told_in', 'reported_in') END)
WHERE standing IS NOT NULL;

-- A table with deferred checks outstanding cannot be altered.
SET CONSTRAINTS ALL IMMEDIATE;

ALTER TABLE repos RENAME standing TO repo_state;
ALTER TABLE commands RENAME said TO comment;
ALTER TABLE showings RENAME sight TO key;
ALTER TABLE showings RENAME shown_at TO published_at;
ALTER TABLE showings RENAME TO publications;
ALTER TABLE changes DROP CONSTRAINT changes_kind_check,
    ADD CHECK (kind IN ('pull', 'push', 'way_back', 'drift', 'outputs'));
