-- Layers that read the state of a layer in another repository.

-- Set when an apply of the layer starts, ends or changes its outputs, until the other repositories' readers are told.
ALTER TABLE layers ADD has_news boolean NOT NULL DEFAULT false;
CREATE INDEX layers_with_news ON layers (repo_id) WHERE has_news;

-- These find a state's writers and readers without looking at any other repository.
CREATE INDEX layers_by_state ON layers (state_key);
CREATE INDEX layers_by_reads ON layers USING gin ((record #> '{presence,on_branch,reads}')) WITH (fastupdate = off);
CREATE INDEX repos_by_states_elsewhere ON repos USING gin ((repo_state -> 'elsewhere')) WITH (fastupdate = off);
