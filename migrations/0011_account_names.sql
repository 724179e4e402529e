-- Every login, in lower case, that an installation's account has had. Settings that name an old one go on holding.
CREATE TABLE account_names (
    installation_id bigint NOT NULL,
    login           text NOT NULL,
    PRIMARY KEY (installation_id, login)
);
INSERT INTO account_names SELECT DISTINCT installation_id, lower(split_part(full_name, '/', 1)) FROM repos;

CREATE FUNCTION account_names_of(installation bigint) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT array(SELECT login FROM account_names WHERE installation_id = installation ORDER BY login)
$$;

-- Commits on a tracked branch that look like the merge of a pull request which GitHub still shows as open.
CREATE TABLE awaited_merges (
    repo_id       bigint NOT NULL REFERENCES repos,
    commit        text NOT NULL,
    first_seen_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo_id, commit)
);

CREATE TRIGGER earlier_versions_are_refused AFTER INSERT OR UPDATE OR DELETE ON account_names
    FOR EACH STATEMENT WHEN (NOT is_current_version()) EXECUTE FUNCTION refuse_earlier_version();
CREATE TRIGGER earlier_versions_are_refused AFTER INSERT OR UPDATE OR DELETE ON awaited_merges
    FOR EACH STATEMENT WHEN (NOT is_current_version()) EXECUTE FUNCTION refuse_earlier_version();
