-- Calls queue behind a wait for the table, so a long report must not prolong it.
SET LOCAL lock_timeout = '200ms';
ALTER TABLE llmsched_usage ADD COLUMN request_id text NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN priced_as text NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN service_tier text NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN items jsonb NOT NULL DEFAULT '[]';
