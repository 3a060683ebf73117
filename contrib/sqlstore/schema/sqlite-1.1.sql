ALTER TABLE llmsched_usage ADD COLUMN request_id TEXT NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN priced_as TEXT NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN service_tier TEXT NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN items TEXT NOT NULL DEFAULT '[]';
