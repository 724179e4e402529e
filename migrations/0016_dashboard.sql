-- What the dashboard needs to name a change, and to find an apply by its approvers.

-- For a direct push, the logins of those who pushed. A layer's record forgets them once their code is applied.
ALTER TABLE changes ADD pushed_by text[] NOT NULL DEFAULT '{}';

-- A change as every list shows it, in the shape of `ChangeLabel`. A pull request that was last read before titles were
-- stored goes by the name of its branch.
CREATE FUNCTION label_of(change bigint) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('kind', kind, 'number', number) || CASE kind
        WHEN 'pull' THEN jsonb_build_object(
            'title', coalesce(facts #> '{pull,title}', facts #> '{pull,head_branch}'),
            'authors', coalesce(jsonb_path_query_array(facts, '$.pull.author.login'), '[]'))
        ELSE jsonb_build_object(
            'stage', report -> 'stage',
            'layer', coalesce(report #> '{issue,layer}', report #> '{rows,0,layer}'),
            'authors', pushed_by)
    END
    FROM changes WHERE id = change
$$;

-- The logins of the approvers in the details of an `apply_started` entry, in lower case.
CREATE FUNCTION approvers_in(details jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT lower(jsonb_path_query_array(details, '$.approvals[*].by.login')::text)::jsonb
$$;
CREATE INDEX audit_by_approver ON audit USING gin (approvers_in(details)) WHERE event = 'apply_started';
