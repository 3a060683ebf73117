-- Rows of version 1, for the tables of migrations/001.sql. Never edit this file.
CREATE TABLE {schema}.llmsched_batch_version (version integer PRIMARY KEY);
INSERT INTO {schema}.llmsched_batch_version VALUES (1);

INSERT INTO {schema}.requests (tenant, name, endpoint, model, lane, tags, body, batch_only, deadline, cutoff, due,
    tokens, units, inputs, bytes, state, outcome, reason, status, detail, reply)
SELECT 'a', name, 'anthropic/v1/messages', 'm', 'anthropic/v1/messages', '{"job": "nightly"}', body::bytea, false,
    '2026-03-03 18:00Z', '2026-03-03 17:00Z', '2026-03-03 16:00Z', 30, 1, 1, 280, state, outcome, reason, status, detail::bytea, reply::bytea
FROM (VALUES
    ('waiting', '{"model":"m","max_tokens":10,"metadata":{"user_id":"a/waiting"},"messages":[]}', 'waiting', '', 0, 0, NULL, NULL),
    ('replied', NULL, 'ended', 'replied', 0, 0, NULL, '{"id":"msg_1"}'),
    ('failed', NULL, 'ended', 'failed', 0, 400, 'invalid_request_error', '{"type":"error"}'),
    ('expired', NULL, 'ended', 'expired', 2, 0, NULL, NULL)
) v(name, body, state, outcome, reason, status, detail, reply);
