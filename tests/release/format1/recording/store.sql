SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.checkpoints (
    after bigint NOT NULL,
    domain text NOT NULL,
    part integer NOT NULL,
    "time" double precision NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE public.domains (
    name text NOT NULL,
    "time" double precision NOT NULL
);
CREATE TABLE public.log (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    kind text NOT NULL,
    domain text,
    name text,
    value text,
    reason text,
    stale integer,
    publisher text,
    message_id text,
    headers text,
    claim text
);
CREATE VIEW public.events AS
 SELECT log.id,
    log."time",
    to_char((to_timestamp(log."time") AT TIME ZONE 'UTC'::text), 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'::text) AS utc,
    log.kind,
    log.domain,
        CASE
            WHEN (log.domain IS NOT NULL) THEN log.name
            ELSE NULL::text
        END AS tag,
        CASE
            WHEN (log.domain IS NULL) THEN log.name
            ELSE NULL::text
        END AS subject,
    log.value,
    log.reason,
    log.stale,
    log.publisher,
    log.message_id,
    log.headers
   FROM public.log;
CREATE TABLE public.recording (
    format integer NOT NULL,
    id text NOT NULL,
    since double precision,
    until double precision,
    last bigint NOT NULL,
    keep_days double precision NOT NULL,
    recorder text NOT NULL,
    listeners text NOT NULL
);
INSERT INTO public.checkpoints VALUES (0, '', 0, 1736942401.4251912, '\x789c8baeaed5518836d033d05150528a8d0500219203d3');
INSERT INTO public.checkpoints VALUES (13, '', 0, 1736946000.817709, '\x789c8bae56720b72d4b353b252502ac94855284a4dce2f4a492d52284f2c56282e492c2ac9cc4b57aad5518836d033d05150528a8d05009fd70fa8');
INSERT INTO public.checkpoints VALUES (13, 'FRA', 0, 1736946000.817709, '\x78019d52cd4edc30107e95c8eaadec6aec99b193483d5050d54a95a82827567b30d9095dc9049404b568c5bd0fc1a370eb9bf449186703882b73b1bf99ef9b3f7bb5325f8e7f2ebf7f758ecc41b1334767c7a62e8c75356587b949b153c7ce74d79de8a5bb4d49dd6d8a978ac6fe56140d573125858ba020c5fe32332be7108303f42553085c428ef61233139656c1287f4605e6fcdf63bf6d7e15ff1ffee69a9b384675efcc878bbb5186cc38fc517e32f759b2bdcac93536df8c03c70bb00bcb67166b841a6009a04ef80856c124eba5955eba66d62acc59bf9d9cd66095ac66697f5245440d466a89185dcb18d83b1f3d7b0c8411ad139c047b3e00a32a5acb33b673c6cd1eb34eee84583944de4908bef2e2b5dad458da0e7905ab691dbfaf75fc152e61bdce6bd8363994573f16b1e8e23c7927c3281b8db4310d72af76f0fc10f0dac4549db1aa4af60d360c2da05c40082e549e36a58bc2be8ddcf8d808d8406c8368535a79ff273e1f5660dffc09ac8173d3f3ab837f99f87dc5c8acd74fbc48a30b');
INSERT INTO public.domains VALUES ('FRA', 1736946000.817709);
INSERT INTO public.log VALUES (1, 1736942401.4251912, 'start', NULL, NULL, '{"objects": ["FRA.>"], "messages": ["WX.>"]}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (2, 1736942401.430313, 'synced', 'FRA', '>', '[]', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (4, 1736942401.4436939, 'changed', 'FRA', 'FDS.LH224', '{"CTD": "12:44"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (3, 1736942401.4430118, 'created', 'FRA', 'FDS.LH224', '{"CTD": "12:30", "plan": {"none": null, "flag": true, "small": -7, "large": 9223372036854775807, "real": 0.1, "text": "Zürich ✈", "data": {"$bytes": "AP8="}, "time": {"$time": "2025-01-15T13:30:00.000250+01:00"}, "reference": {"$ref": "IOR:010000001400000049444c3a4f44532f5375626a6563743a312e3000010000000053444f15000000010100000d00000057582e454444462e77696e6400"}, "list": [1, "two", [3.0]], "dict": {"not a name": {"nested": false}}}}', NULL, 0, NULL, NULL, NULL, '05000000010000005399856c3c50f03eb07727964d82ae56fa5c6ace0174517e00');
INSERT INTO public.log VALUES (5, 1736942401.4437437, 'created', 'FRA', 'FDS.BA901', '{"CTD": "13:05"}', NULL, 0, NULL, NULL, NULL, '06000000010000005399856c3c50f03eb07727964d82ae56fa5c6ace0174517e00');
INSERT INTO public.log VALUES (6, 1736942401.4438062, 'stale', 'FRA', 'FDS.BA901', NULL, 'marked stale by its owner', NULL, NULL, NULL, NULL, '06000000010000005399856c3c50f03eb07727964d82ae56fa5c6ace0174517e04');
INSERT INTO public.log VALUES (7, 1736942401.4438272, 'created', 'FRA', 'FDS.AF100', '{}', NULL, 0, NULL, NULL, NULL, '07000000010000005399856c3c50f03eb07727964d82ae56fa5c6ace0174517e00');
INSERT INTO public.log VALUES (8, 1736942401.4444957, 'deleted', 'FRA', 'FDS.AF100', NULL, 'deleted', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (9, 1736942401.6538107, 'message', NULL, 'WX.EDDF.wind', '{"knots": 12}', NULL, NULL, 'fdps', NULL, '{"source": "mast"}', NULL);
INSERT INTO public.log VALUES (10, 1736942401.6560824, 'message', NULL, 'WX.EDDF.metar', '"CAVOK"', NULL, NULL, 'fdps', 'metar-1', NULL, NULL);
INSERT INTO public.log VALUES (11, 1736942402.3521507, 'hole', NULL, NULL, '{"until": 1736946000.817709}', 'nothing was recorded from 2025-01-15T12:00:02.352Z to 2025-01-15T13:00:00.817Z', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (12, 1736942402.3521507, 'stale', 'FRA', 'FDS.LH224', NULL, 'recorder away', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (13, 1736946000.817709, 'start', NULL, NULL, '{"objects": ["FRA.>"], "messages": ["WX.>"]}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (14, 1736946000.8273132, 'live', 'FRA', 'FDS.LH224', '{"CTD": "12:44", "plan": {"none": null, "flag": true, "small": -7, "large": 9223372036854775807, "real": 0.1, "text": "Zürich ✈", "data": {"$bytes": "AP8="}, "time": {"$time": "2025-01-15T13:30:00.000250+01:00"}, "reference": {"$ref": "IOR:010000001400000049444c3a4f44532f5375626a6563743a312e3000010000000053444f15000000010100000d00000057582e454444462e77696e6400"}, "list": [1, "two", [3.0]], "dict": {"not a name": {"nested": false}}}}', NULL, NULL, NULL, NULL, NULL, '05000000010000005399856c3c50f03eb07727964d82ae56fa5c6ace0174517e00');
INSERT INTO public.log VALUES (15, 1736946000.8274245, 'synced', 'FRA', '>', '[]', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.log VALUES (16, 1736946000.839736, 'changed', 'FRA', 'FDS.LH224', '{"CTD": "13:10"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.recording VALUES (1, 'be5518eb', 1736942401.4251912, 1736946001.5456607, 16, 100000, 'd85edc43330ff90f', '["record-be5518eb-df578388"]');
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (after, domain, part);
ALTER TABLE ONLY public.domains
    ADD CONSTRAINT domains_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (id);
CREATE INDEX checkpoints_by_time ON public.checkpoints USING btree ("time", after);
CREATE INDEX log_by_message_id ON public.log USING btree (message_id) WHERE (message_id IS NOT NULL);
CREATE INDEX log_by_time ON public.log USING btree ("time", id);
CREATE INDEX log_of_holes ON public.log USING btree (id) WHERE (kind = 'hole'::text);
